/* A worker's links to its peers: the shared memory and the sockets that the transports use. They
 * are set up with hpd for each generation. */
#pragma once

#include "comm/control/settings.h"
#include "comm/transport/shm/fd_passing.h"
#include "comm/transport/socket_set.h"

typedef struct links {
    /* Of one generation: */
    transport_links transports;
    struct link_tester *tester; /* NULL unless the TCP links have failed their test */
    Hpd__Reply *linked;         /* hpd's latest answer, which holds the transports' `workers` */

    /* For as long as the worker is in its job: */
    fd_listener listener;
    failure shm_trouble; /* why it has no shared memory */
    phrase address;
    key_pair keys;
    phrase public_key; /* in the protocol's form, for the Join */
} links;

/* For links of all zeros, before any other call. */
void links_init(links *self);

/* Closes what links_close leaves open for the next generation. */
void links_destroy(links *self);

/* Before joining: fills in what the Join says of the worker's links. */
bool links_prepare(hp_ctx *c, links *self, const job_settings *settings, Hpd__Join *join);

/* Sets up a generation's links; every member calls it. If the job falls back to another route, the
 * first member warns. */
bool links_establish(hp_ctx *c, links *self, const job_settings *settings,
                     const socket_config *config);

/* For a newcomer: waits until data passes between it and hpd, for up to the job's timeout. As an
 * active worker it would otherwise stall the job until it was expelled. */
bool links_await_network(hp_ctx *c, const job_settings *settings, const socket_config *config);

/* Closes a generation's links. What has been sent may take up to `linger` seconds to leave. */
void links_close(hp_ctx *c, links *self, double linger);
