/* A worker's ways to its peers, set up with hpd for each generation. */
#pragma once

#include "comm/control/settings.h"
#include "comm/transport/shm/fd_passing.h"
#include "comm/transport/socket_set.h"
#include "comm/transport/tcp/link_test.h"

typedef struct transport_links {
    shm_segment *memory;         /* counted; NULL unless the worker has neighbours */
    switchboard *switchboard;    /* NULL if the whole job is one island */
    greeter *greeter;            /* NULL unless the direct links have failed their test */
    Hpd__Worker *const *workers; /* by rank, with their islands */
    Hpd__Route between_domains;
    uint32_t world_size;
    Hpd__GenerationId *generation;
} transport_links;

typedef struct links {
    transport_links transports;
    mailbox mailbox;
    failure lack; /* why it has no shared memory */
    phrase address;
    key_pair keys;
    phrase public_key;    /* as the protocol has it */
    Hpd__Reply *decision; /* hpd's latest */
} links;

static inline void links_init(links *self) {
    self->mailbox.listener = -1;
}

static inline void links_destroy(links *self) {
    mailbox_close(&self->mailbox);
}

/* Before joining: fills in what the Join says of the worker's links. */
bool links_prepare(hp_ctx *c, links *self, const job_settings *settings, Hpd__Join *join);

/* Every member calls it. Falling back to another route is a warning on the first. */
bool links_establish(hp_ctx *c, links *self, const job_settings *settings,
                     const socket_config *config);

/* For a newcomer: waits until data passes between it and hpd, for up to the job's timeout. In a
 * crew it would otherwise stall the job until it was put out. */
bool links_await_network(hp_ctx *c, const job_settings *settings, const socket_config *config);

/* `linger` is as for socket_set_close. The mailbox stays open, for the next generation. */
void links_close(hp_ctx *c, links *self, double linger);
