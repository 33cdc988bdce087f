/* A worker's ZeroMQ links for collectives: one to hpd on the broker route, or to and from each peer
 * on the direct one. A thread of its own sorts what comes into the inbox, and any thread may send.
 */
#pragma once

#include "comm/transport/receive_queue.h"
#include "comm/transport/transport.h"
#include "common/text/text.h"

typedef struct switchboard switchboard;

typedef struct socket_config {
    void *zmq;
    control *control;
    const membership *member;
    const key_pair *keys; /* for the direct route */
} socket_config;

/* Both give NULL with `why`, which like that of switchboard_connect completes "rank 1 ...". */
switchboard *switchboard_open_broker(const socket_config *config, const contact *daemon,
                                     failure *why);

/* Listens on an IP address, at the first free one of `ports`, or at any if those are 0. Only
 * members of the generation can connect. */
switchboard *switchboard_open_direct(const socket_config *config, const char *address,
                                     const int ports[2], phrase *endpoint, failure *why);

/* It replaces any link to that rank. No other thread may send there meanwhile. */
bool switchboard_connect(switchboard *self, uint32_t rank, const char *endpoint, failure *why);

/* What has been sent may take up to `linger` seconds to leave. NULL is ignored. */
void socket_set_close(switchboard *self, double linger);

inbox *switchboard_inbox(switchboard *self);

/* The frames of one message: the items of a list that are for one member. */
typedef struct cargo {
    const item *items;
    size_t count;
    int32_t member;
    /* Unless this is NULL, large items are sent from where they are, and counted here until they
     * have been. */
    atomic_uint *loans;
} cargo;

/* By way of hpd on the broker route. Both fill in who the message is from. */
bool switchboard_send_piece(switchboard *self, uint32_t rank, Hpd__Piece *sent, const cargo *load,
                            failure *why);
bool switchboard_send_request(switchboard *self, Hpd__Request *request, const cargo *load,
                              failure *why);

/* Waits until nothing is on loan. If the call `has_failed`, or the watch gives up, it closes every
 * link to that end and returns false. */
bool switchboard_recall(switchboard *self, atomic_uint *loans, bool has_failed, watch *waiting);
