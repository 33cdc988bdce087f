/* Admits members to meetings, and lets a job's meetings begin as its memory allows. One that has
 * begun needs no other to end, so waiting for memory cannot deadlock. */
#include "daemon/broker.h"

#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/meeting.h"

enum { MOST_MEETINGS_OF_JOB = 8192, LONGEST_ECHO = 65536 };

struct broker {
    broker_config config;
    list meetings; /* oldest first */
};

broker *broker_create(const broker_config *config) {
    broker *self = must_allocate(1, sizeof *self);
    self->config = *config;
    return self;
}

void broker_destroy(broker *self) {
    if (!self)
        return;
    list_clear(&self->meetings, meeting_destroy);
    free(self);
}

bool broker_serves(const Hpd__Request *request) {
    Hpd__Request__BodyCase body = request->body_case;
    return request->version == HPD__PROTOCOL__VERSION &&
           (body == HPD__REQUEST__BODY_OFFER || body == HPD__REQUEST__BODY_CHUNK ||
            body == HPD__REQUEST__BODY_PIECE || body == HPD__REQUEST__BODY_FINISH ||
            body == HPD__REQUEST__BODY_PROBE || body == HPD__REQUEST__BODY_ECHO);
}

static bool is_current(const broker *self, const meeting *held) {
    return core_is_current(self->config.core, held->job, &held->generation);
}

static meeting *find(const broker *self, uint64_t job, uint64_t lane, uint64_t sequence) {
    for (size_t i = 0; i < self->meetings.count; i++) {
        meeting *held = self->meetings.items[i];
        if (held->job == job && held->lane == lane && held->call.sequence == sequence &&
            is_current(self, held))
            return held;
    }
    return NULL;
}

static void drop(broker *self, size_t place) {
    meeting_destroy(self->meetings.items[place]);
    list_remove(&self->meetings, place, 1);
}

typedef struct load {
    size_t meetings;
    size_t bytes; /* granted */
} load;

static load load_of(const broker *self, uint64_t job) {
    load total = {0};
    for (size_t i = 0; i < self->meetings.count; i++) {
        const meeting *held = self->meetings.items[i];
        total.meetings += held->job == job;
        total.bytes +=
            held->job == job && held->is_granted && !meeting_is_done(held) ? held->bytes : 0;
    }
    return total;
}

static void move_on(broker *self, uint64_t job) {
    size_t granted = load_of(self, job).bytes;
    for (size_t i = 0; i < self->meetings.count;) {
        meeting *held = self->meetings.items[i];
        if (held->job == job && meeting_awaits_grant(held) &&
            granted + held->bytes <= self->config.memory_per_job) {
            meeting_grant(held);
            granted += meeting_is_done(held) ? 0 : held->bytes;
        }

        if (meeting_is_done(held))
            drop(self, i);
        else
            i++;
    }
}

void broker_tick(broker *self) {
    for (size_t place = self->meetings.count; place-- > 0;)
        if (!is_current(self, self->meetings.items[place]))
            drop(self, place);
}

static void fail_job(broker *self, uint64_t job, const failure *why) {
    self->config.on_fault(self->config.user, job, why->text);
    broker_tick(self);
}

static void take_offer(broker *self, peer_id peer, const principal *caller, const Hpd__Seat *seat,
                       const Hpd__Offer *offer) {
    failure why = {"an offer needs a call"};
    lane_members members;
    if (!offer->call || !core_admit(self->config.core, caller, seat, offer->generation, offer->lane,
                                    &members, &why)) {
        router_refuse(self->config.router, peer, 0, why.text);
        return;
    }
    meeting *held = find(self, seat->job, offer->lane, offer->call->sequence);
    if (!held && offer->call->sequence == 0)
        broker_tick(self); /* a new generation need not wait for the memory of the last */
    if (!held && load_of(self, seat->job).meetings == MOST_MEETINGS_OF_JOB) {
        failure_format(&why, "the job has more than %d collectives open on the broker route",
                       MOST_MEETINGS_OF_JOB);
        fail_job(self, seat->job, &why);
        return;
    }
    if (!held) {
        held = meeting_create(self->config.router, seat, offer, &members);
        list_append(&self->meetings, held);
    }
    if (!meeting_take_offer(held, seat->rank, peer, offer, self->config.memory_per_job, &why))
        fail_job(self, seat->job, &why);
    else if (meeting_awaits_grant(held))
        move_on(self, seat->job);
}

static void answer_probe(broker *self, peer_id peer, const principal *caller,
                         const Hpd__Request *request) {
    const Hpd__Probe *probe = request->probe;
    lane_members members;
    bool is_offered = core_admit(self->config.core, caller, request->seat, probe->generation,
                                 probe->lane, &members, &(failure){""}) &&
                      find(self, request->seat->job, probe->lane, probe->sequence);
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

static meeting *find_for_data(const broker *self, const Hpd__Request *request) {
    uint64_t job = request->seat ? request->seat->job : 0;
    if (request->body_case == HPD__REQUEST__BODY_CHUNK)
        return find(self, job, request->chunk->lane, request->chunk->sequence);
    if (request->body_case == HPD__REQUEST__BODY_PIECE)
        return find(self, job, request->piece->lane, request->piece->sequence);
    return find(self, job, request->finish->lane, request->finish->sequence);
}

void broker_take(broker *self, peer_id peer, const principal *caller, const Hpd__Request *request,
                 zmq_msg_t *payloads, int count) {
    if (request->body_case == HPD__REQUEST__BODY_OFFER) {
        take_offer(self, peer, caller, request->seat, request->offer);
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
    /* Data for no known meeting was on its way when its generation ended, and the sender has been
     * told.
     */
    meeting *held = find_for_data(self, request);
    failure why;
    if (held && !meeting_take_data(held, peer, request, payloads, count, &why))
        fail_job(self, held->job, &why);
    else if (held && meeting_is_done(held))
        move_on(self, held->job);
}
