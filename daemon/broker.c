/* Admits members to reductions, and gives each reduction a deadline. */
#include "daemon/broker.h"

#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/reduction.h"

typedef struct traffic {
    uint64_t job;
    core_group group;
    reduction *reduction;
    double moved_at;
} traffic;

struct broker {
    broker_config config;
    list active; /* of traffic, at most one for a job */
};

static void free_traffic(void *item) {
    traffic *self = item;
    reduction_destroy(self->reduction);
    free(self);
}

broker *broker_create(const broker_config *config) {
    broker *self = must_allocate(1, sizeof *self);
    self->config = *config;
    return self;
}

void broker_destroy(broker *self) {
    if (!self)
        return;
    list_clear(&self->active, free_traffic);
    free(self);
}

bool broker_serves(const Hpd__Request *request) {
    return request->version == HPD__PROTOCOL__VERSION &&
           (request->body_case == HPD__REQUEST__BODY_OFFER ||
            request->body_case == HPD__REQUEST__BODY_CHUNK);
}

/* The place in `active` of the job's traffic, or the count if it has none. */
static size_t find_traffic(const broker *self, uint64_t job) {
    size_t place = 0;
    while (place < self->active.count && ((traffic *)self->active.items[place])->job != job)
        place++;
    return place;
}

static void drop_traffic(broker *self, size_t place) {
    free_traffic(self->active.items[place]);
    list_remove(&self->active, place, 1);
}

/* `why` is the fault that ended the reduction, or NULL if it has moved on. */
static void settle(broker *self, size_t place, const failure *why, double now) {
    traffic *current = self->active.items[place];
    current->moved_at = now;
    if (why)
        self->config.on_fault(self->config.user, current->job, why->text);
    if (why || reduction_is_done(current->reduction))
        drop_traffic(self, place);
}

static void refuse(broker *self, peer_id peer, const char *reason) {
    update refusal = {0};
    update_send_refusal(&refusal, peer, 0, reason);
    router_send(self->config.router, peer, ((update_message *)refusal.messages.items[0])->reply,
                NULL);
    update_clear(&refusal);
}

static void take_offer(broker *self, peer_id peer, const Hpd__Request *request, double now) {
    failure why;
    core_group group;
    if (!core_admit(self->config.core, request->seat, request->offer->generation, &group, &why)) {
        refuse(self, peer, why.text);
        return;
    }
    size_t place = find_traffic(self, request->seat->job);
    if (place == self->active.count) {
        traffic *opened = must_allocate(1, sizeof *opened);
        *opened = (traffic){
            request->seat->job, group,
            reduction_create(self->config.router, group.members, self->config.memory_per_job), now};
        list_append(&self->active, opened);
    }
    traffic *current = self->active.items[place];
    bool taken =
        reduction_take_offer(current->reduction, request->seat->rank, peer, request->offer, &why);
    settle(self, place, taken ? NULL : &why, now);
}

/* A chunk of no known reduction was on its way when its job failed, and the sender has been told.
 */
static void take_chunk(broker *self, peer_id peer, const Hpd__Request *request, zmq_msg_t *payloads,
                       int count, double now) {
    size_t place = request->seat ? find_traffic(self, request->seat->job) : self->active.count;
    if (place == self->active.count)
        return;
    traffic *current = self->active.items[place];
    if (!reduction_knows(current->reduction, request->seat->rank, peer))
        return;
    failure why;
    bool taken = reduction_take_chunk(current->reduction, request->seat->rank, request->chunk,
                                      payloads, count, &why);
    settle(self, place, taken ? NULL : &why, now);
}

void broker_take(broker *self, peer_id peer, const Hpd__Request *request, zmq_msg_t *payloads,
                 int count, double now) {
    if (request->body_case == HPD__REQUEST__BODY_OFFER)
        take_offer(self, peer, request, now);
    else
        take_chunk(self, peer, request, payloads, count, now);
}

static bool check_progress(const broker *self, const traffic *current, double now, failure *why) {
    rank_list awaited = {0};
    for (uint32_t rank = 0; rank < current->group.members; rank++) {
        if (!reduction_awaits(current->reduction, rank))
            continue;
        const char *absence = core_absence(self->config.core, current->job, rank);
        if (absence)
            return FAIL(why, "%s, but rank %u %s", reduction_describe(current->reduction).text,
                        rank, absence);
        rank_list_add(&awaited, rank);
    }
    if (now - current->moved_at <= current->group.timeout)
        return true;
    return FAIL(why, "%s, and has waited %g s (HP_TIMEOUT) for %s",
                reduction_describe(current->reduction).text, current->group.timeout,
                rank_list_describe(&awaited).text);
}

void broker_tick(broker *self, double now) {
    for (size_t place = self->active.count; place-- > 0;) {
        traffic *current = self->active.items[place];
        failure why;
        if (!core_is_running(self->config.core, current->job))
            drop_traffic(self, place);
        else if (!check_progress(self, current, now, &why))
            settle(self, place, &why, now);
    }
}
