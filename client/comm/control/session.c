/* The state machine of a worker's session with hpd: the replies that it takes, its deadlines, and
 * the heartbeats and requests that it sends. */
#include "comm/control/session.h"

#include <math.h>

#include "common/wire/contact.h"

/* How long a stopping worker waits for an hpd that is away: it may soon be killed, and can save
 * without hpd. */
static const double STOPPING_PATIENCE_SECONDS = 2;

/* A longer gap between ticks means that this process was stopped, and could hear nobody. */
static const double LONGEST_TICK_GAP = 1;

static const double LONGEST_TICK_INTERVAL = 0.25;
static const double SHORTEST_BEAT_INTERVAL = 0.2;
enum { RECORDS_PER_MESSAGE = 64 };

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
    registration_destroy(&self->registration);
    wire_free(self->answer);
    wire_free(self->generation);
    wire_free(self->last);
    wire_free(self->progress);
}

static bool has_rank_slot(const session *self) {
    return self->rank_slot.token != 0;
}

static bool awaits(const session *self, Hpd__Request__BodyCase body) {
    return self->request && self->request->body_case == body;
}

/* Ends the worker's part in the job, and any request but a Leave. The first reason stands. */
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
    require_memory(self, registration_note_request(&self->registration, request));
}

/* ---- Replies from hpd ---- */

/* Notes the job's last commit. Whoever did not vote for it does not have the state after it. */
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

static void take_decision(session *self, Hpd__Decision *decision) {
    if (self->generation && generation_equal(decision->generation, self->generation->id) &&
        decision->number > decision_number(self->last))
        take_commit(self, decision);
}

static void take_generation(session *self, const Hpd__Generation *announced) {
    const Hpd__GenerationId *known = self->generation ? self->generation->id : NULL;
    if (announced->last_commit && generation_equal(announced->id, known))
        take_decision(self, announced->last_commit);
    if (!has_rank_slot(self) || !generation_is_after(announced->id, known))
        return;
    if (announced->n_members != self->registration.join->world_size) {
        session_abandon(self, "announced members that do not fit the job");
        return;
    }
    take_commit(self, announced->last_commit);
    if (self->request && generation_field(self->request))
        self->request = NULL;
    Hpd__Generation *copy = wire_copy(&announced->base);
    require_memory(self, copy && registration_begin_generation(&self->registration, copy));
    wire_free(self->generation);
    self->generation = copy;
    self->has_entered = false;
    self->is_linked = false;
    *self->broken_link.text = '\0';
}

static void take_rank_slot(session *self, const Hpd__Joined *joined, double now) {
    const Hpd__RankSlot *given = joined->rank_slot;
    if (!given || given->token == 0 || !(joined->lease > 0) || !self->registration.join ||
        given->rank >= self->registration.join->world_size) {
        session_abandon(self, "gave no valid rank slot");
        return;
    }
    if (has_rank_slot(self) && given->connection != self->rank_slot.connection)
        return;
    self->restored = joined->wants_registry && has_rank_slot(self) ? 0 : SIZE_MAX;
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

static void take_rejoin_needed(session *self, const Hpd__RejoinNeeded *rejoin_needed, double now) {
    note_loss(self, now);
    self->must_rejoin = has_rank_slot(self);
    self->rejoin_daemon = rejoin_needed->daemon;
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
    if (done->is_held && !has_rank_slot(self))
        self->is_unsent = true;
}

void session_receive(session *self, Hpd__Reply *reply, double now) {
    self->heard_at = now;
    Hpd__Request *answered = reply->id == self->request_id ? self->request : NULL;
    bool is_meant = answered || reply->id == 0;
    if (answered) {
        self->request = NULL;
        self->answer = reply;
        require_memory(self, registration_note_answer(&self->registration, answered, reply));
    }
    if (reply->body_case == HPD__REPLY__BODY_REFUSAL && is_meant)
        take_refusal(self, reply->refusal);
    else if (reply->body_case == HPD__REPLY__BODY_JOINED && is_meant &&
             (answered || has_rank_slot(self)))
        take_rank_slot(self, reply->joined, now);
    else if (reply->body_case == HPD__REPLY__BODY_GENERATION)
        take_generation(self, reply->generation);
    else if (reply->body_case == HPD__REPLY__BODY_DECISION)
        take_decision(self, reply->decision);
    else if (reply->body_case == HPD__REPLY__BODY_REJOIN_NEEDED)
        take_rejoin_needed(self, reply->rejoin_needed, now);
    else if (reply->body_case == HPD__REPLY__BODY_DONE && reply->id == 0)
        take_sign_of_life(self, reply->done, now);
    if (!answered)
        wire_free(reply);
}

void session_disconnect(session *self, double now) {
    if (!has_rank_slot(self)) {
        self->is_unsent = true;
        self->heard_at = now;
        return;
    }
    note_loss(self, now);
    self->rank_slot.connection++;
    self->is_urgent = true;
}

/* ---- The worker's own news ---- */

void session_give_up(session *self, const char *reason) {
    if (self->failed || session_is_interrupted(self, NULL))
        return;
    self->has_fault = true;
    self->is_urgent = true;
    fail(self, reason);
}

void session_withdraw(session *self, const char *reason) {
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

/* ---- Deadlines ---- */

static void check_daemon(session *self, double now) {
    bool is_silent = now - self->heard_at > self->lease;
    if (is_silent && !has_rank_slot(self)) {
        session_abandon(self, self->silence.text);
        return;
    }
    if (is_silent) {
        note_loss(self, self->heard_at);
        session_disconnect(self, now);
        self->wants_new_connection = true;
        self->heard_at = now;
    }
    /* A worker that is on its way out has no reason to wait for long. */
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

/* ---- Messages to hpd ---- */

static packed pack(session *self, Hpd__Request *request, uint64_t id) {
    request->id = id;
    request->rank_slot = has_rank_slot(self) ? &self->rank_slot : NULL;
    request->progress = self->progress;
    return wire_pack_request(request);
}

static uint64_t count_calls(const Hpd__Progress *progress) {
    uint64_t calls = 0;
    for (size_t i = 0; progress && i < progress->n_communicators; i++)
        calls += progress->communicators[i]->calls;
    return calls;
}

static bool has_waits(const Hpd__Progress *progress) {
    return progress && progress->n_waits > 0;
}

void session_take_progress(session *self, Hpd__Progress *progress) {
    self->has_news = self->has_news || has_waits(progress) || has_waits(self->progress) ||
                     count_calls(progress) != count_calls(self->progress);
    wire_free(self->progress);
    self->progress = progress;
}

static double beat_interval(const session *self) {
    return self->lease / WIRE_HEARTBEATS_PER_LEASE;
}

bool session_may_beat(const session *self, double now) {
    return now - self->beat_at >= fmin(SHORTEST_BEAT_INTERVAL, beat_interval(self));
}

double session_tick_interval(const session *self) {
    return fmin(LONGEST_TICK_INTERVAL, beat_interval(self));
}

static size_t list_ranks(const Hpd__Generation *generation, Hpd__Worker__Role role,
                         uint32_t *ranks) {
    size_t count = 0;
    for (uint32_t rank = 0; rank < generation->n_members; rank++)
        if (generation->members[rank]->role == role)
            ranks[count++] = rank;
    return count;
}

/* `ranks` has room for the whole job. */
static void describe_generation(const session *self, Hpd__Rejoin *report, uint32_t *ranks) {
    const Hpd__Generation *generation = self->generation;
    const Hpd__Linked *links = self->registration.links;
    report->generation = generation->id;
    report->active_set = ranks;
    report->n_active_set = list_ranks(generation, HPD__WORKER__ROLE__ACTIVE, report->active_set);
    report->donors = ranks + report->n_active_set;
    report->n_donors = list_ranks(generation, HPD__WORKER__ROLE__DONOR, report->donors);
    report->last_commit = self->last;
    report->holds_state = self->holds_state;
    report->is_linked = self->is_linked;
    bool has_links = links && links->n_members == generation->n_members;
    report->place = (has_links ? links->members : generation->members)[self->rank_slot.rank];
    report->between_domains = generation->route == HPD__ROUTE__BROKER ? HPD__ROUTE__BROKER
                              : has_links                             ? links->between_domains
                                                                      : HPD__ROUTE__DIRECT;
    report->groups = self->registration.groups;
    report->n_groups = self->registration.group_count;
}

static packed pack_rejoin(session *self, double now) {
    uint32_t ranks[WIRE_MAX_WORLD_SIZE];
    Hpd__Join join = *self->registration.join;
    join.job_id = self->rank_slot.job;
    join.rank = (int32_t)self->rank_slot.rank;
    Hpd__Rejoin report = HPD__REJOIN__INIT;
    report.daemon = self->rejoin_daemon;
    report.join = &join;
    report.absence = now - self->lost_at;
    report.mesh = self->registration.mesh;
    if (self->generation)
        describe_generation(self, &report, ranks);
    self->must_rejoin = false;
    return pack(self, WIRE_REQUEST(REJOIN, rejoin, &report), 0);
}

static packed pack_restore(session *self) {
    Hpd__Record *records[RECORDS_PER_MESSAGE];
    Hpd__Restore batch = HPD__RESTORE__INIT;
    batch.records = records;
    while (batch.n_records < RECORDS_PER_MESSAGE &&
           self->restored < self->registration.entry_count) {
        records[batch.n_records] = self->registration.entries[self->restored++].record;
        records[batch.n_records++]->author = self->rank_slot.rank;
    }
    if (self->restored == self->registration.entry_count)
        self->restored = SIZE_MAX;
    return pack(self, WIRE_REQUEST(RESTORE, restore, &batch), 0);
}

/* A heartbeat tells all that holds now, so one that is lost does no harm. */
static packed pack_heartbeat(session *self, double now) {
    Hpd__Heartbeat heartbeat = HPD__HEARTBEAT__INIT;
    if (self->has_fault)
        heartbeat.fault = self->why.text;
    heartbeat.broken_link = self->broken_link.text;
    if (*self->broken_link.text && self->generation)
        heartbeat.generation = self->generation->id;
    heartbeat.abandons_step = session_would_abandon_step(self);
    /* A member without the state is in a recovery, which may wait for long. */
    bool cannot_vote = self->holds_state ? self->is_held : self->is_member;
    heartbeat.asks_to_stop = heartbeat.abandons_step || (self->wishes_to_stop && cannot_vote);
    self->beat_at = now;
    self->has_news = false;
    self->is_urgent = false;
    return pack(self, WIRE_REQUEST(HEARTBEAT, heartbeat, &heartbeat), 0);
}

packed session_next_message(session *self, double now) {
    bool has_joined = has_rank_slot(self);
    if (self->unreachable)
        return (packed){0};
    if (self->must_rejoin)
        return pack_rejoin(self, now);
    if (self->restored != SIZE_MAX)
        return pack_restore(self);
    /* A fault goes before a Leave, which has no error if the program has cleared it. */
    if (has_joined && self->has_fault && self->is_urgent)
        return pack_heartbeat(self, now);
    if (self->request && self->is_unsent && (has_joined || session_may_beat(self, now))) {
        self->is_unsent = false;
        self->beat_at = has_joined ? self->beat_at : now;
        return pack(self, self->request, self->request_id);
    }
    bool has_news = self->has_news || session_would_abandon_step(self);
    bool is_due = self->is_urgent || now - self->beat_at >= beat_interval(self) ||
                  (has_news && session_may_beat(self, now));
    return has_joined && is_due ? pack_heartbeat(self, now) : (packed){0};
}
