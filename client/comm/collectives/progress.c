/* Describes one moment of a worker's lanes to hpd. */
#include <stdlib.h>

#include "comm/collectives/communicator.h"
#include "common/clock.h"

enum { DELAYS_REPORTED = 4 };
static const double MICROSECONDS = 1e6;

typedef struct lane_report {
    Hpd__CallCount count;
    Hpd__Wait wait;
    Hpd__Call call;
} lane_report;

static void add_communicator(Hpd__Progress *progress, lane_report *room,
                             const communicator *described, double now) {
    const communicator_set *home = described->home;
    hpd__call_count__init(&room->count);
    room->count.communicator_id = described->exchange.members.communicator_id;
    room->count.calls = described->calls;
    progress->communicators[progress->n_communicators++] = &room->count;
    if (!described->first)
        return;
    double since = described->exchange.watch.since;
    room->call = signature_to_call(&described->first->signature);
    hpd__wait__init(&room->wait);
    room->wait.communicator_id = room->count.communicator_id;
    room->wait.call = &room->call;
    room->wait.seconds = since > 0 ? now - since : 0;
    room->wait.peer = since > 0 ? described->exchange.watch.peer : WATCH_NOBODY;
    room->wait.blocks =
        home->awaited == described && !(home->awaited_call && home->awaited_call->is_done);
    room->wait.is_awaited = described->waiters > 0;
    room->wait.timeout = described->first->timeout;
    progress->waits[progress->n_waits++] = &room->wait;
}

/* Keeps the largest, in falling order. */
static size_t find_delays(const communicator_set *self, Hpd__Delay largest[DELAYS_REPORTED + 1]) {
    size_t count = 0;
    for (uint32_t rank = 0; rank < self->world_size; rank++) {
        Hpd__Delay delay = HPD__DELAY__INIT;
        delay.rank = rank;
        delay.seconds = (double)self->delays[rank] / MICROSECONDS;
        size_t place = count;
        for (; place > 0 && largest[place - 1].seconds < delay.seconds; place--)
            largest[place] = largest[place - 1];
        largest[place] = delay;
        count += count < DELAYS_REPORTED && delay.seconds > 0;
    }
    return count;
}

double communicator_set_sum_delays(const communicator_set *self) {
    int64_t total = 0;
    for (uint32_t rank = 0; self && rank < self->world_size; rank++)
        total += self->delays[rank];
    return (double)total / MICROSECONDS;
}

Hpd__Progress *communicator_set_report_progress(void *lanes_pointer) {
    communicator_set *self = lanes_pointer;
    Hpd__Delay largest[DELAYS_REPORTED + 1];
    Hpd__Delay *delays[DELAYS_REPORTED];
    Hpd__Progress progress = HPD__PROGRESS__INIT;
    progress.generation = self->generation;
    progress.reaches_peers = greeter_hears_all(self->links->greeter);
    progress.delays = delays;
    progress.n_delays = find_delays(self, largest);
    for (size_t i = 0; i < DELAYS_REPORTED; i++)
        delays[i] = &largest[i];

    pthread_mutex_lock(&self->lock);
    lane_report *room = calloc(self->count + 1, sizeof *room);
    progress.communicators = calloc(self->count + 1, sizeof(Hpd__CallCount *));
    progress.waits = calloc(self->count + 1, sizeof(Hpd__Wait *));
    bool has_memory = room && progress.communicators && progress.waits;
    double now = clock_monotonic();
    for (const communicator *each = self->first; has_memory && each; each = each->next)
        add_communicator(&progress, &room[progress.n_communicators], each, now);
    Hpd__Progress *copy = has_memory ? wire_copy(&progress.base) : NULL;
    pthread_mutex_unlock(&self->lock);
    free(room);
    free(progress.communicators);
    free(progress.waits);
    return copy;
}
