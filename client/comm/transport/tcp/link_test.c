/* Sends and awaits the messages that show whether large packets pass between workers over TCP. */
#include "comm/transport/tcp/link_test.h"

#include <stdlib.h>

#include "comm/transport/futex.h"
#include "comm/transport/tcp/tcp_sockets.h"
#include "runtime/thread.h"

/* The test's messages have an id that no communicator has. */
static const uint64_t LINK_TEST_ID = UINT64_MAX;

/* A peer counts as heard for a few tests, as each member keeps its own time. */
enum { TESTS_PER_LEASE = 4, TESTS_REMEMBERED = 2 };

struct link_tester {
    link_test repeated;
    double interval;
    pthread_t thread;
    atomic_uint is_stopping;
    atomic_bool *hears_all;
    int tests_left[]; /* by rank: for how many more it counts as heard */
};

static bool is_peer(const link_test *self, uint32_t rank) {
    return self->workers[rank]->role != HPD__WORKER__ROLE__STANDBY &&
           self->workers[rank]->shm_domain != self->workers[self->rank]->shm_domain;
}

bool link_test_send(const link_test *self, failure *why) {
    Hpd__Piece header = HPD__PIECE__INIT;
    header.communicator_id = LINK_TEST_ID;
    header.from = self->rank;
    round_item padding = {.data = LINK_TEST_PADDING, .bytes = LINK_TEST_BYTES};
    message_payload payload = {.items = &padding, .count = 1};
    for (uint32_t rank = 0; rank < self->world_size; rank++)
        if (is_peer(self, rank) &&
            (!tcp_sockets_connect(self->sockets, rank, self->workers[rank]->endpoint, why) ||
             !tcp_sockets_send_piece(self->sockets, rank, &header, &payload, why)))
            return false;
    return true;
}

size_t link_test_await(const link_test *self, watchdog *waiting, uint32_t *unheard) {
    size_t count = 0;
    for (uint32_t rank = 0; rank < self->world_size; rank++) {
        if (!is_peer(self, rank))
            continue;
        received_message *heard =
            receive_queue_await(&self->sockets->queue, LINK_TEST_ID, rank, (int32_t)rank, waiting);
        if (!heard)
            unheard[count++] = rank;
        received_message_destroy(heard);
    }
    return count;
}

static void note_who_is_heard(link_tester *self) {
    receive_queue *queue = &self->repeated.sockets->queue;
    bool hears_all = true;
    for (uint32_t rank = 0; rank < self->repeated.world_size; rank++) {
        self->tests_left[rank] -= self->tests_left[rank] > 0;
        for (received_message *heard; (heard = receive_queue_take(queue, LINK_TEST_ID, rank));) {
            self->tests_left[rank] = TESTS_REMEMBERED;
            received_message_destroy(heard);
        }
        hears_all = hears_all && (self->tests_left[rank] > 0 || !is_peer(&self->repeated, rank));
    }
    *self->hears_all = hears_all;
}

/* Each test has new connections, since TCP retries a stalled one ever more rarely. */
static void *repeat_test(void *argument) {
    link_tester *self = argument;
    while (!self->is_stopping) {
        note_who_is_heard(self);
        link_test_send(&self->repeated, &(failure){0});
        futex_wait(&self->is_stopping, false, self->interval);
    }
    return NULL;
}

link_tester *link_tester_start(const link_test *repeated, double lease, atomic_bool *hears_all) {
    link_tester *self = calloc(1, sizeof *self + repeated->world_size * sizeof *self->tests_left);
    if (self) {
        self->repeated = *repeated;
        self->interval = lease / TESTS_PER_LEASE;
        self->hears_all = hears_all;
    }
    if (self && thread_start(&self->thread, "hp-link-test", repeat_test, self))
        return self;
    socket_set_close(repeated->sockets, 0);
    free(self);
    return NULL;
}

void link_tester_stop(link_tester *self) {
    if (!self)
        return;
    self->is_stopping = true;
    futex_wake(&self->is_stopping);
    pthread_join(self->thread, NULL);
    socket_set_close(self->repeated.sockets, 0);
    free(self);
}
