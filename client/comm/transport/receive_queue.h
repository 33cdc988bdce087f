/* The messages that have come over ZeroMQ and wait for their communicators to take them, like MPI's
 * queue of unexpected messages. Any thread may use it. */
#pragma once

#include <pthread.h>
#include <zmq.h>

#include "comm/transport/watchdog.h"

/* In place of a member, for what hpd itself sends. */
enum { MESSAGE_FROM_HPD = -1 };

typedef struct received_message {
    Hpd__Reply *header;
    zmq_msg_t *frames; /* those after the header */
    size_t frame_count;
    size_t frame_capacity;
    uint64_t communicator_id;
    int64_t from; /* a member, or MESSAGE_FROM_HPD */
    struct received_message *next;
} received_message;

/* Takes one waiting message off a socket, and gives NULL in *out if it is malformed. False if no
 * message waits. */
bool received_message_read(void *socket, received_message **out);

/* Frees a message with its frames. NULL is ignored. */
void received_message_destroy(received_message *self);

enum { RECEIVE_QUEUE_BIN_BITS = 8, RECEIVE_QUEUE_BINS = 1 << RECEIVE_QUEUE_BIN_BITS };

typedef struct receive_bin {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    received_message *first;
    received_message **last_link;
} receive_bin;

/* Communicators are hashed to bins, so that a message wakes few threads but the one it is for. */
typedef struct receive_queue {
    receive_bin bins[RECEIVE_QUEUE_BINS];
} receive_queue;

void receive_queue_init(receive_queue *self);
void receive_queue_destroy(receive_queue *self);

/* Takes over a message whose `communicator_id` and `from` are set. */
void receive_queue_add(receive_queue *self, received_message *added);

/* Waits for the oldest message from a member, who has the given rank. NULL with the watchdog's
 * `why`. The caller ends the watchdog's wait. */
received_message *receive_queue_await(receive_queue *self, uint64_t communicator_id, int64_t from,
                                      int32_t rank, watchdog *waiting);

/* Takes the oldest message from a member without waiting. NULL if there is none. */
received_message *receive_queue_take(receive_queue *self, uint64_t communicator_id, int64_t from);

bool receive_queue_has(receive_queue *self, uint64_t communicator_id, int64_t from);

/* Makes all waiting threads check their watchdogs now. One that misses it does so a sleep later. */
void receive_queue_wake(receive_queue *self);
