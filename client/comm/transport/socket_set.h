/* What the TCP and broker transports have in common below their messages: ZeroMQ sockets that any
 * thread may send on, and a thread that moves what arrives into the receive queue.
 * tcp/tcp_sockets.c and broker/broker_socket.c each extend the struct. */
#pragma once

#include "comm/transport/receive_queue.h"
#include "comm/transport/transport.h"
#include "common/wire/keys.h"

/* What a link test sends: so many zeros, which fill a packet even with jumbo frames. */
enum { LINK_TEST_BYTES = 16384 };
extern const uint8_t LINK_TEST_PADDING[LINK_TEST_BYTES];

typedef struct socket_config {
    void *zmq;
    control *control;
    const membership *member;
    const key_pair *keys; /* for TCP */
} socket_config;

typedef struct socket_set socket_set;

/* What differs between TCP and the broker. All are called with the lock held. */
typedef struct socket_handlers {
    /* Looks at a message that is no Piece, and sets its communicator. False drops the message. This
     * function is optional. */
    bool (*accept)(socket_set *self, received_message *arrived);
    /* Handles whatever waits on the socket `events`. */
    void (*serve_events)(socket_set *self);
    /* Closes all sockets. It may be called again. */
    void (*close)(socket_set *self, double linger);
} socket_handlers;

struct socket_set {
    socket_config config;
    const socket_handlers *handlers;
    receive_queue queue;
    int wake; /* an eventfd that ends the thread */
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t stopping;

    pthread_mutex_t lock; /* over all sockets, which are NULL once they are closed */
    void *inbound;        /* on which messages arrive */
    void *events;         /* another socket for the thread to poll */
};

/* Allocates a zeroed struct of `size` bytes that begins with a socket_set, for the caller to open
 * its sockets. NULL with `why`, which here always completes "rank 1 ...". */
void *socket_set_create(size_t size, const socket_config *config, const socket_handlers *handlers,
                        failure *why);

/* Starts the thread if the set `has_sockets`. Otherwise, or if that fails, it closes the set and
 * gives NULL. */
socket_set *socket_set_start(socket_set *self, bool has_sockets, failure *why);

/* Frees the set. What has been sent may take up to `linger` seconds to leave. NULL is ignored. */
void socket_set_close(socket_set *self, double linger);

/* The frames that follow a message's header: those of some items that are for one member. */
typedef struct message_payload {
    const round_item *items;
    size_t count;
    int32_t member;
    /* Unless this is NULL, large items are sent without a copy, and counted here until they have
     * left. */
    atomic_uint *in_flight;
} message_payload;

/* Sends a message on one of the set's sockets, without waiting. It takes over `header`. */
bool socket_set_send(socket_set *self, void *const *socket, packed header,
                     const message_payload *payload, failure *why);

/* Waits until `in_flight` is 0. If the call `has_failed`, or the watchdog gives up, it closes every
 * socket to that end and returns false. */
bool socket_set_flush(socket_set *self, atomic_uint *in_flight, bool has_failed, watchdog *waiting);
