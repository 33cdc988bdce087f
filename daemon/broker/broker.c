/* Matches the members' requests to brokered calls, and lets a job's calls begin as its memory
 * allows. A call that has begun needs no other to end, so waiting for memory cannot deadlock. */
#include "daemon/broker/broker.h"

#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/broker/brokered_call.h"

enum { MOST_CALLS_OF_JOB = 8192, LONGEST_ECHO = 65536 };

struct broker {
    broker_config config;
    list calls; /* oldest first */
};

broker *broker_create(const broker_config *config) {
    broker *self = must_allocate(1, sizeof *self);
    self->config = *config;
    return self;
}

void broker_destroy(broker *self) {
    if (!self)
        return;
    list_clear(&self->calls, brokered_call_destroy);
    free(self);
}

bool broker_serves(const Hpd__Request *request) {
    Hpd__Request__BodyCase body = request->body_case;
    return request->version == HPD__PROTOCOL__VERSION &&
           (body == HPD__REQUEST__BODY_OFFER || body == HPD__REQUEST__BODY_CHUNK ||
            body == HPD__REQUEST__BODY_PIECE || body == HPD__REQUEST__BODY_FINISH ||
            body == HPD__REQUEST__BODY_PROBE || body == HPD__REQUEST__BODY_ECHO);
}

static bool is_current(const broker *self, const brokered_call *brokered) {
    return core_is_current(self->config.core, brokered->job, &brokered->generation);
}

static brokered_call *find(const broker *self, uint64_t job, uint64_t communicator_id,
                           uint64_t sequence) {
    for (size_t i = 0; i < self->calls.count; i++) {
        brokered_call *brokered = self->calls.items[i];
        if (brokered->job == job && brokered->communicator_id == communicator_id &&
            brokered->call.sequence == sequence && is_current(self, brokered))
            return brokered;
    }
    return NULL;
}

static void drop(broker *self, size_t place) {
    brokered_call_destroy(self->calls.items[place]);
    list_remove(&self->calls, place, 1);
}

typedef struct job_load {
    size_t calls;
    size_t bytes; /* granted */
} job_load;

static job_load load_of(const broker *self, uint64_t job) {
    job_load total = {0};
    for (size_t i = 0; i < self->calls.count; i++) {
        const brokered_call *brokered = self->calls.items[i];
        total.calls += brokered->job == job;
        total.bytes +=
            brokered->job == job && brokered->is_granted && !brokered_call_is_done(brokered)
                ? brokered->bytes
                : 0;
    }
    return total;
}

static void grant_waiting_calls(broker *self, uint64_t job) {
    size_t granted = load_of(self, job).bytes;
    for (size_t i = 0; i < self->calls.count;) {
        brokered_call *brokered = self->calls.items[i];
        if (brokered->job == job && brokered_call_awaits_grant(brokered) &&
            granted + brokered->bytes <= self->config.memory_per_job) {
            brokered_call_grant(brokered);
            granted += brokered_call_is_done(brokered) ? 0 : brokered->bytes;
        }

        if (brokered_call_is_done(brokered))
            drop(self, i);
        else
            i++;
    }
}

void broker_tick(broker *self) {
    for (size_t place = self->calls.count; place-- > 0;)
        if (!is_current(self, self->calls.items[place]))
            drop(self, place);
}

static void fail_job(broker *self, uint64_t job, const failure *why) {
    self->config.on_fault(self->config.user, job, why->text);
    broker_tick(self);
}

static void take_offer(broker *self, peer_id peer, const principal *caller,
                       const Hpd__RankSlot *rank_slot, const Hpd__Offer *offer) {
    failure why = {"an offer needs a call"};
    communicator_members members;
    if (!offer->call || !core_admit(self->config.core, caller, rank_slot, offer->generation,
                                    offer->communicator_id, &members, &why)) {
        router_refuse(self->config.router, peer, 0, why.text);
        return;
    }
    brokered_call *brokered =
        find(self, rank_slot->job, offer->communicator_id, offer->call->sequence);
    if (!brokered && offer->call->sequence == 0)
        broker_tick(self); /* a new generation need not wait for the memory of the last */
    if (!brokered && load_of(self, rank_slot->job).calls == MOST_CALLS_OF_JOB) {
        failure_format(&why, "the job has more than %d collectives open on the broker route",
                       MOST_CALLS_OF_JOB);
        fail_job(self, rank_slot->job, &why);
        return;
    }
    if (!brokered) {
        brokered = brokered_call_create(self->config.router, rank_slot, offer, &members);
        list_append(&self->calls, brokered);
    }
    if (!brokered_call_take_offer(brokered, rank_slot->rank, peer, offer,
                                  self->config.memory_per_job, &why))
        fail_job(self, rank_slot->job, &why);
    else if (brokered_call_awaits_grant(brokered))
        grant_waiting_calls(self, rank_slot->job);
}

static void answer_probe(broker *self, peer_id peer, const principal *caller,
                         const Hpd__Request *request) {
    const Hpd__Probe *probe = request->probe;
    communicator_members members;
    bool is_offered = core_admit(self->config.core, caller, request->rank_slot, probe->generation,
                                 probe->communicator_id, &members, &(failure){""}) &&
                      find(self, request->rank_slot->job, probe->communicator_id, probe->sequence);
    update answer = {0};
    update_send_held(&answer, peer, request->id, !is_offered);
    router_send(self->config.router, peer, ((update_message *)answer.messages.items[0])->reply,
                NULL);
    update_clear(&answer);
}

static void answer_echo(broker *self, peer_id peer, const Hpd__Request *request) {
    if (request->echo->padding.len > LONGEST_ECHO) {
        router_refuse(self->config.router, peer, request->id, "an echo may have up to 64 KiB");
        return;
    }
    Hpd__Reply *answer = WIRE_REPLY(ECHO, echo, request->echo);
    answer->id = request->id;
    packed header = wire_pack_reply(answer);
    router_send(self->config.router, peer, header, NULL);
    free(header.data);
}

static brokered_call *find_for_data(const broker *self, const Hpd__Request *request) {
    uint64_t job = request->rank_slot ? request->rank_slot->job : 0;
    if (request->body_case == HPD__REQUEST__BODY_CHUNK)
        return find(self, job, request->chunk->communicator_id, request->chunk->sequence);
    if (request->body_case == HPD__REQUEST__BODY_PIECE)
        return find(self, job, request->piece->communicator_id, request->piece->sequence);
    return find(self, job, request->finish->communicator_id, request->finish->sequence);
}

void broker_take(broker *self, peer_id peer, const principal *caller, const Hpd__Request *request,
                 zmq_msg_t *payloads, int count) {
    if (request->body_case == HPD__REQUEST__BODY_OFFER) {
        take_offer(self, peer, caller, request->rank_slot, request->offer);
        return;
    }
    if (request->body_case == HPD__REQUEST__BODY_PROBE) {
        answer_probe(self, peer, caller, request);
        return;
    }
    if (request->body_case == HPD__REQUEST__BODY_ECHO) {
        answer_echo(self, peer, request);
        return;
    }
    /* Data for no known call was on its way when its generation ended, and the sender has been
     * told.
     */
    brokered_call *brokered = find_for_data(self, request);
    failure why;
    if (brokered && !brokered_call_take_data(brokered, peer, request, payloads, count, &why))
        fail_job(self, brokered->job, &why);
    else if (brokered && brokered_call_is_done(brokered))
        grant_waiting_calls(self, brokered->job);
}
