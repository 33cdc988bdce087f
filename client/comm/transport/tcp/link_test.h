/* Tests a worker's direct links. Each member sends a large message to every member of another
 * island: once while they link, and again and again after they have fallen back to the broker. */
#pragma once

#include "comm/transport/socket_set.h"

/* Whom a worker greets, and over what. */
typedef struct greeting {
    switchboard *direct;
    Hpd__Worker *const *workers; /* by rank, with their endpoints */
    uint32_t world_size;
    uint32_t rank;
} greeting;

/* Connects to the peers anew, and greets them. `why` completes "rank 1 ...". */
bool greeting_send(const greeting *self, failure *why);

/* Waits for the peers' greetings. It lists those whose has not come in `unheard`, which has room
 * for the whole job, and gives their count. */
size_t greeting_await(const greeting *self, watch *waiting, uint32_t *unheard);

/* A thread that goes on greeting, to find out when links that have failed work again. */
typedef struct greeter greeter;

/* It takes over the switchboard, which it closes if it fails and gives NULL. The workers must
 * outlast it. */
greeter *greeter_start(const greeting *repeated, double lease);

/* Whether it has heard from every peer within the last lease. For any thread; NULL gives false. */
bool greeter_hears_all(const greeter *self);

/* NULL is ignored. */
void greeter_stop(greeter *self);
