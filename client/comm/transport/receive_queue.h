/* Messages that have come over ZeroMQ, until the lanes that they are for take them. Any thread may
 * use it. */
#pragma once

#include <pthread.h>
#include <zmq.h>

#include "comm/transport/watchdog.h"

/* In place of a member, for what hpd itself sends. */
enum { INBOX_FROM_HPD = -1 };

typedef struct delivery {
    Hpd__Reply *header;
    zmq_msg_t *frames; /* those after the header */
    size_t frame_count;
    uint64_t communicator_id;
    int64_t from;
    struct delivery *next;
} delivery;

/* Takes one waiting message off a socket. Gives NULL in *out for one that makes no sense. False if
 * none waits. */
bool delivery_receive(void *socket, delivery **out);

/* NULL is ignored. */
void delivery_destroy(delivery *self);

enum { INBOX_SHELF_BITS = 8, INBOX_SHELVES = 1 << INBOX_SHELF_BITS };

typedef struct shelf {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    delivery *first;
    delivery **last_link;
} shelf;

/* Lanes are spread over shelves, so that a message wakes few threads but its own lane's. */
typedef struct inbox {
    shelf shelves[INBOX_SHELVES];
} inbox;

void inbox_init(inbox *self);
void inbox_destroy(inbox *self);

/* Takes over a delivery whose lane and sender are set. */
void inbox_add(inbox *self, delivery *added);

/* The oldest delivery from a member of a lane, who has the given rank. NULL with the watch's `why`.
 * It leaves the ending of the watch to the caller. */
delivery *inbox_await(inbox *self, uint64_t communicator_id, int64_t from, int32_t rank,
                      watch *waiting);

/* The same without waiting; NULL if there is none. */
delivery *inbox_take(inbox *self, uint64_t communicator_id, int64_t from);

bool inbox_has(inbox *self, uint64_t communicator_id, int64_t from);

/* Makes all who wait look at their job now. One that misses it does so after its nap. */
void inbox_wake(inbox *self);
