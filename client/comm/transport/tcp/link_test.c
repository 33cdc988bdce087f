/* Sends and takes greetings. */
#include "comm/transport/tcp/link_test.h"

#include <stdlib.h>

#include "comm/transport/broker/echo.h"
#include "comm/transport/futex.h"
#include "runtime/thread.h"

static const uint64_t GREETING_LANE = UINT64_MAX;

/* A peer counts as heard for a few rounds, as each member keeps its own time. */
enum { ROUNDS_PER_LEASE = 4, ROUNDS_REMEMBERED = 2 };

struct greeter {
    greeting repeated;
    double interval;
    pthread_t thread;
    atomic_uint is_stopping;
    atomic_bool hears_all;
    int rounds_left[]; /* by rank: for which it still counts as heard */
};

static bool is_peer(const greeting *self, uint32_t rank) {
    return self->workers[rank]->role != HPD__WORKER__ROLE__STANDBY &&
           self->workers[rank]->shm_domain != self->workers[self->rank]->shm_domain;
}

bool greeting_send(const greeting *self, failure *why) {
    Hpd__Piece header = HPD__PIECE__INIT;
    header.communicator_id = GREETING_LANE;
    header.from = self->rank;
    cargo padding = {.items = &(item){.data = ECHO_PADDING, .bytes = ECHO_BYTES}, .count = 1};
    for (uint32_t rank = 0; rank < self->world_size; rank++)
        if (is_peer(self, rank) &&
            (!switchboard_connect(self->direct, rank, self->workers[rank]->endpoint, why) ||
             !switchboard_send_piece(self->direct, rank, &header, &padding, why)))
            return false;
    return true;
}

size_t greeting_await(const greeting *self, watch *waiting, uint32_t *unheard) {
    inbox *arrivals = switchboard_inbox(self->direct);
    size_t count = 0;
    for (uint32_t rank = 0; rank < self->world_size; rank++) {
        if (!is_peer(self, rank))
            continue;
        delivery *heard = inbox_await(arrivals, GREETING_LANE, rank, (int32_t)rank, waiting);
        if (!heard)
            unheard[count++] = rank;
        delivery_destroy(heard);
    }
    return count;
}

static void take_greetings(greeter *self) {
    inbox *arrivals = switchboard_inbox(self->repeated.direct);
    bool hears_all = true;
    for (uint32_t rank = 0; rank < self->repeated.world_size; rank++) {
        self->rounds_left[rank] -= self->rounds_left[rank] > 0;
        for (delivery *heard; (heard = inbox_take(arrivals, GREETING_LANE, rank));) {
            self->rounds_left[rank] = ROUNDS_REMEMBERED;
            delivery_destroy(heard);
        }
        hears_all = hears_all && (self->rounds_left[rank] > 0 || !is_peer(&self->repeated, rank));
    }
    self->hears_all = hears_all;
}

/* Each round has new connections, since TCP retries a stalled one ever more rarely. */
static void *repeat_greetings(void *argument) {
    greeter *self = argument;
    while (!self->is_stopping) {
        take_greetings(self);
        greeting_send(&self->repeated, &(failure){""});
        futex_wait(&self->is_stopping, false, self->interval);
    }
    return NULL;
}

greeter *greeter_start(const greeting *repeated, double lease) {
    greeter *self = calloc(1, sizeof *self + repeated->world_size * sizeof *self->rounds_left);
    if (self) {
        self->repeated = *repeated;
        self->interval = lease / ROUNDS_PER_LEASE;
    }
    if (self && thread_start(&self->thread, "hp-greeter", repeat_greetings, self))
        return self;
    socket_set_close(repeated->direct, 0);
    free(self);
    return NULL;
}

bool greeter_hears_all(const greeter *self) {
    return self && self->hears_all;
}

void greeter_stop(greeter *self) {
    if (!self)
        return;
    self->is_stopping = true;
    futex_wake(&self->is_stopping);
    pthread_join(self->thread, NULL);
    socket_set_close(self->repeated.direct, 0);
    free(self);
}
