/* The worker's state machine: what it hears, and its deadlines. */
#include "comm/control/session.h"

#include <math.h>

#include "common/wire/contact.h"

/* For an hpd that is away, in a worker that may soon be killed, and can save without it. */
static const double STOPPING_PATIENCE_SECONDS = 2;

/* A longer gap between ticks means that this process was stopped, and could hear nobody. */
static const double LONGEST_TICK_GAP = 1;

void session_init(session *self, const char *daemon, double timeout, double now) {
    *self = (session){.daemon = daemon,
                      .timeout = timeout,
                      .silence = phrase_format("did not answer in %d s; is it running?",
                                               CONTACT_PATIENCE_SECONDS),
                      .lease = CONTACT_PATIENCE_SECONDS,
                      .heard_at = now,
                      .beat_at = -INFINITY,
                      .ticked_at = now,
                      .restored = SIZE_MAX};
    hpd__rank_slot__init(&self->rank_slot);
}

void session_destroy(session *self) {
    dossier_destroy(&self->registration);
    wire_free(self->answer);
    wire_free(self->generation);
    wire_free(self->last);
    wire_free(self->progress);
}

static bool is_seated(const session *self) {
    return self->rank_slot.token != 0;
}

static bool awaits(const session *self, Hpd__Request__BodyCase body) {
    return self->request && self->request->body_case == body;
}

/* Only a Leave is worth an answer then. */
static void fail(session *self, const char *reason) {
    if (!self->failed)
        failure_format(&self->why, "%s", reason);
    self->failed = true;
    if (self->unreachable || !awaits(self, HPD__REQUEST__BODY_LEAVE))
        self->request = NULL;
}

void session_abandon(session *self, const char *how) {
    failure why;
    failure_format(&why, "hpd at %s %s", self->daemon, how);
    self->unreachable = true;
    fail(self, why.text);
}

static void require_memory(session *self, bool has_enough) {
    if (has_enough || self->failed)
        return;
    self->has_fault = true;
    fail(self, "a worker is out of memory for hpd's messages");
}

/* Where a request names its generation, or NULL if it belongs to none. */
static Hpd__GenerationId **generation_field(Hpd__Request *request) {
    if (request->body_case == HPD__REQUEST__BODY_VOTE)
        return &request->vote->generation;
    if (request->body_case == HPD__REQUEST__BODY_LINK)
        return &request->link->generation;
    return request->body_case == HPD__REQUEST__BODY_GROUP ? &request->group->generation : NULL;
}

void session_ask(session *self, Hpd__Request *request, double now) {
    wire_free(self->answer);
    self->answer = NULL;
    Hpd__GenerationId **field = generation_field(request);
    bool is_leave = request->body_case == HPD__REQUEST__BODY_LEAVE;
    if ((is_leave ? self->unreachable : self->failed) ||
        (field && (!self->has_entered || session_is_interrupted(self, NULL))))
        return;
    if (field)
        *field = self->generation->id;
    if (request->body_case == HPD__REQUEST__BODY_VOTE && request->vote)
        request->vote->number = decision_number(self->last) + 1;
    self->request = request;
    self->request_id++;
    self->is_unsent = true;
    self->asked_at = now;
    require_memory(self, dossier_note_request(&self->registration, request));
}

/* Whoever did not vote for a commit does not have the state after it. */
static void take_commit(session *self, Hpd__Decision *decision) {
    if (decision && decision_is_for(self->last, decision->generation, decision->number))
        return;
    bool is_answer =
        awaits(self, HPD__REQUEST__BODY_VOTE) &&
        decision_is_for(decision, self->request->vote->generation, self->request->vote->number);
    self->holds_state = is_answer && decision_leaves_state_with(decision, self->rank_slot.rank);
    wire_free(self->last);
    self->last = decision ? wire_copy(&decision->base) : NULL;
    if (is_answer) {
        self->answer = wire_copy(&WIRE_REPLY(DECISION, decision, decision)->base);
        self->request = NULL;
    }
    require_memory(self, (self->last || !decision) && (self->answer || !is_answer));
}

static void take_verdict(session *self, Hpd__Decision *decision) {
    if (self->generation && generation_equal(decision->generation, self->generation->id) &&
        decision->number > decision_number(self->last))
        take_commit(self, decision);
}

static void take_generation(session *self, const Hpd__Generation *announced) {
    const Hpd__GenerationId *known = self->generation ? self->generation->id : NULL;
    if (announced->last_commit && generation_equal(announced->id, known))
        take_verdict(self, announced->last_commit);
    if (!is_seated(self) || !generation_is_after(announced->id, known))
        return;
    if (announced->n_members != self->registration.join->world_size) {
        session_abandon(self, "announced members that do not fit the job");
        return;
    }
    take_commit(self, announced->last_commit);
    if (self->request && generation_field(self->request))
        self->request = NULL;
    Hpd__Generation *copy = wire_copy(&announced->base);
    require_memory(self, copy && dossier_begin_generation(&self->registration, copy));
    wire_free(self->generation);
    self->generation = copy;
    self->has_entered = false;
    self->is_linked = false;
    *self->broken_link.text = '\0';
}

static void take_seat(session *self, const Hpd__Joined *joined, double now) {
    const Hpd__RankSlot *given = joined->rank_slot;
    if (!given || given->token == 0 || !(joined->lease > 0) || !self->registration.join ||
        given->rank >= self->registration.join->world_size) {
        session_abandon(self, "gave no valid seat");
        return;
    }
    if (is_seated(self) && given->connection != self->rank_slot.connection)
        return;
    self->restored = joined->wants_registry && is_seated(self) ? 0 : SIZE_MAX;
    self->rank_slot.job = given->job;
    self->rank_slot.rank = given->rank;
    self->rank_slot.token = given->token;
    self->rank_slot.connection = given->connection;
    self->lease = joined->lease;
    self->has_lost_daemon = false;
    self->is_unsent = true;
    self->is_urgent = true;
    self->asked_at = now;
}

static void note_loss(session *self, double since) {
    if (!self->has_lost_daemon)
        self->lost_at = since;
    self->has_lost_daemon = true;
}

static void take_recall(session *self, const Hpd__RejoinNeeded *rejoin_needed, double now) {
    note_loss(self, now);
    self->is_recalled = is_seated(self);
    self->recalled_by = rejoin_needed->daemon;
    if (self->failed && !self->has_fault)
        session_abandon(self, "does not know this worker");
}

static void take_refusal(session *self, const Hpd__Refusal *refusal) {
    if (!self->failed)
        self->is_dismissed = refusal->is_dismissal;
    self->is_disputed = self->is_disputed || refusal->disputes_state || refusal->is_expulsion;
    self->holds_state = self->holds_state && !refusal->is_expulsion;
    self->is_told_to_stop = self->is_told_to_stop || refusal->is_stopped;
    /* hpd has refused to take it back, so nobody would hear a Leave. */
    self->unreachable = self->unreachable || self->has_lost_daemon;
    fail(self, refusal->reason);
}

static void take_sign_of_life(session *self, const Hpd__Done *done, double now) {
    self->is_held = done->is_held;
    self->is_told_to_stop = self->is_told_to_stop || done->is_stopped;
    if (done->is_held)
        self->asked_at = now;
    if (done->is_held && !is_seated(self))
        self->is_unsent = true;
}

void session_receive(session *self, Hpd__Reply *reply, double now) {
    self->heard_at = now;
    Hpd__Request *answered = reply->id == self->request_id ? self->request : NULL;
    bool is_meant = answered || reply->id == 0;
    if (answered) {
        self->request = NULL;
        self->answer = reply;
        require_memory(self, dossier_note_answer(&self->registration, answered, reply));
    }
    if (reply->body_case == HPD__REPLY__BODY_REFUSAL && is_meant)
        take_refusal(self, reply->refusal);
    else if (reply->body_case == HPD__REPLY__BODY_JOINED && is_meant &&
             (answered || is_seated(self)))
        take_seat(self, reply->joined, now);
    else if (reply->body_case == HPD__REPLY__BODY_GENERATION)
        take_generation(self, reply->generation);
    else if (reply->body_case == HPD__REPLY__BODY_DECISION)
        take_verdict(self, reply->decision);
    else if (reply->body_case == HPD__REPLY__BODY_REJOIN_NEEDED)
        take_recall(self, reply->rejoin_needed, now);
    else if (reply->body_case == HPD__REPLY__BODY_DONE && reply->id == 0)
        take_sign_of_life(self, reply->done, now);
    if (!answered)
        wire_free(reply);
}

void session_disconnect(session *self, double now) {
    if (!is_seated(self)) {
        self->is_unsent = true;
        self->heard_at = now;
        return;
    }
    note_loss(self, now);
    self->rank_slot.connection++;
    self->is_urgent = true;
}

void session_give_up(session *self, const char *reason) {
    if (self->failed || session_is_interrupted(self, NULL))
        return;
    self->has_fault = true;
    self->is_urgent = true;
    fail(self, reason);
}

void session_break_link(session *self, const char *reason) {
    if (self->failed || session_is_interrupted(self, NULL))
        return;
    failure_format(&self->broken_link, "%s", reason);
    self->is_urgent = true;
}

void session_enter(session *self) {
    self->has_entered = true;
    self->is_member =
        self->generation->members[self->rank_slot.rank]->role != HPD__WORKER__ROLE__STANDBY;
}

bool session_is_interrupted(const session *self, failure *why) {
    bool is_broken = *self->broken_link.text;
    if (!is_broken && (!self->is_member || self->has_entered))
        return false;
    if (why && is_broken)
        *why = self->broken_link;
    else if (why)
        failure_format(why, "the job's workers have changed in the middle of this call: %s",
                       self->generation ? self->generation->cause : "");
    return true;
}

bool session_would_abandon_step(const session *self) {
    return self->abandons_steps && (self->wishes_to_stop || self->is_told_to_stop) &&
           self->holds_state && self->last && !self->last->is_stopped;
}

static void check_daemon(session *self, double now) {
    bool is_silent = now - self->heard_at > self->lease;
    if (is_silent && !is_seated(self)) {
        session_abandon(self, self->silence.text);
        return;
    }
    if (is_silent) {
        note_loss(self, self->heard_at);
        session_disconnect(self, now);
        self->wants_new_connection = true;
        self->heard_at = now;
    }
    /* One that is on its way out has no reason to wait for long. */
    bool is_leaving =
        self->failed || self->wishes_to_stop || awaits(self, HPD__REQUEST__BODY_LEAVE);
    double patience = is_leaving ? self->lease : fmax(self->timeout, self->lease);
    if (session_would_abandon_step(self))
        patience = fmin(patience, STOPPING_PATIENCE_SECONDS);
    if (self->has_lost_daemon && now - self->lost_at > patience)
        session_abandon(self, phrase_format("has stopped, died or been cut off, and has not come "
                                            "back in %g s%s",
                                            patience, is_leaving ? "" : " (HP_TIMEOUT)")
                                  .text);
}

void session_tick(session *self, double now) {
    if (now - self->ticked_at > LONGEST_TICK_GAP) {
        self->heard_at = now;
        self->asked_at = now;
        self->lost_at = now;
    }
    self->ticked_at = now;
    if (!self->unreachable)
        check_daemon(self, now);

    /* hpd enforces the timeout, since it knows who is late. This is in case it does not. */
    bool is_waiting = self->request || (!self->generation && self->request_id > 0);
    if (is_waiting && !self->has_lost_daemon && now - self->asked_at > self->timeout + self->lease)
        session_abandon(self, phrase_format("left a request open for more than %g s (HP_TIMEOUT)",
                                            self->timeout)
                                  .text);
    if (self->wishes_to_stop && self->is_held && !self->is_member && !self->holds_state &&
        !self->failed) {
        self->is_dismissed = true;
        fail(self, "this worker was asked to stop while it waited for a place in the job");
    }
}

#include "comm/control/session_messages.inc"
