/* A worker's ways to its peers, set up with hpd for each generation. */
#pragma once

#include "comm/greeting.h"
#include "comm/handover.h"
#include "comm/settings.h"
#include "comm/switchboard.h"

typedef struct links {
    segment *memory;             /* counted; NULL unless the worker has neighbours */
    switchboard *switchboard;    /* NULL if the whole job is one island */
    greeter *greeter;            /* NULL unless the direct links have failed their test */
    Hpd__Worker *const *workers; /* by rank, with their islands */
    Hpd__Route between_islands;
    uint32_t world_size;
    Hpd__GenerationId *generation;

    /* For setting them up: */
    mailbox mailbox;
    failure lack; /* why it has no shared memory */
    phrase address;
    key_pair keys;
    phrase public_key;    /* as the protocol has it */
    Hpd__Reply *decision; /* hpd's latest */
} links;

/* Before joining: fills in what the Join says of the worker's links. */
bool links_prepare(hp_ctx *c, links *self, const job_settings *settings, Hpd__Join *join);

/* Every member calls it. Falling back to another route is a warning on the first. */
bool links_establish(hp_ctx *c, links *self, const job_settings *settings,
                     const switchboard_config *config);

/* For a newcomer: waits until data passes between it and hpd, for up to the job's timeout. In a
 * crew it would otherwise stall the job until it was put out. */
bool links_await_network(hp_ctx *c, const job_settings *settings, const switchboard_config *config);

/* `linger` is as for switchboard_close. The mailbox stays open, for the next generation. */
void links_close(hp_ctx *c, links *self, double linger);
