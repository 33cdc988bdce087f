/* Passes the descriptors of their segments between the workers of a shared-memory domain, over
 * abstract Unix sockets. After a failure `why` completes "rank 1 ...". */
#pragma once

#include "comm/transport/shm/segment.h"

/* The socket on which a worker receives descriptors. The protocol's Join tells the others of it. */
typedef struct fd_listener {
    int descriptor;         /* -1 if it is closed */
    uint64_t name;          /* of its abstract address */
    uint64_t shm_namespace; /* equal for workers that can reach each other's; 0 if it is not open */
} fd_listener;

/* A worker opens it before joining, so that it is there by the time that any peer hears of it. */
bool fd_listener_open(fd_listener *self, failure *why);
void fd_listener_close(fd_listener *self);

/* Sends the worker's segment to the others of its shared-memory domain, and attaches theirs. */
bool fd_passing_exchange_segments(const fd_listener *self, shm_segment *memory,
                                  const membership *member, watchdog *waiting);
