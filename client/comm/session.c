/* The worker's state machine. */
#include "comm/session.h"

#include <math.h>

static const double FIRST_ANSWER_SECONDS = 5; /* lets an hpd that was started with us come up */
static const double LONGEST_TICK_INTERVAL = 0.25;
static const double SHORTEST_BEAT_INTERVAL = 0.2;
/* A longer gap between ticks means that this process was stopped, and could hear nobody. */
static const double LONGEST_TICK_GAP = 1;

void session_init(session *self, const char *daemon, double timeout, double now) {
    *self = (session){.daemon = daemon,
                      .timeout = timeout,
                      .lease = FIRST_ANSWER_SECONDS,
                      .heard_at = now,
                      .beat_at = -INFINITY,
                      .ticked_at = now};
    hpd__seat__init(&self->seat);
}

void session_destroy(session *self) {
    wire_free(self->answer);
    wire_free(self->generation);
    wire_free(self->progress);
}

static bool is_seated(const session *self) {
    return self->seat.token != 0;
}

static packed pack(session *self, Hpd__Request *request, uint64_t id) {
    request->id = id;
    request->seat = is_seated(self) ? &self->seat : NULL;
    request->progress = self->progress;
    return wire_pack_request(request);
}

packed session_ask(session *self, Hpd__Request *request, double now) {
    wire_free(self->answer);
    self->answer = NULL;
    self->awaiting = true;
    self->asked_at = now;
    return pack(self, request, ++self->request_id);
}

static void fail(session *self, const char *reason) {
    if (!self->failed)
        failure_format(&self->why, "%s", reason);
    self->failed = true;
}

void session_lose_daemon(session *self, const char *how) {
    failure why;
    failure_format(&why, "hpd at %s %s", self->daemon, how);
    fail(self, why.text);
    self->unreachable = true;
}

static void take_seat(session *self, const Hpd__Joined *joined) {
    if (!joined->seat || joined->seat->token == 0 || !(joined->lease > 0)) {
        session_lose_daemon(self, "gave no valid seat");
        return;
    }
    self->seat.job = joined->seat->job;
    self->seat.rank = joined->seat->rank;
    self->seat.token = joined->seat->token;
    self->lease = joined->lease;
}

/* Returns what the caller must free. */
static Hpd__Reply *exchange(Hpd__Reply **kept, Hpd__Reply *reply) {
    Hpd__Reply *replaced = *kept;
    *kept = reply;
    return replaced;
}

void session_receive(session *self, Hpd__Reply *reply, double now) {
    self->heard_at = now;
    bool is_answer = self->awaiting && reply->id == self->request_id;
    if (reply->body_case == HPD__REPLY__BODY_REFUSAL && (is_answer || reply->id == 0))
        fail(self, reply->refusal->reason);
    if (reply->body_case == HPD__REPLY__BODY_JOINED && is_answer)
        take_seat(self, reply->joined);
    if (is_answer) {
        self->awaiting = false;
        reply = exchange(&self->answer, reply);
    } else if (reply->body_case == HPD__REPLY__BODY_GENERATION) {
        reply = exchange(&self->generation, reply);
    }
    wire_free(reply);
}

static void check_deadlines(session *self, double now) {
    if (now - self->ticked_at > LONGEST_TICK_GAP)
        self->heard_at = now;
    self->ticked_at = now;
    failure how;
    if (now - self->heard_at > self->lease) {
        failure_format(&how,
                       is_seated(self) ? "has been silent for %g s"
                                       : "did not answer in %g s; is it running?",
                       self->lease);
        session_lose_daemon(self, how.text);
    }
    /* hpd enforces the timeout, since it knows who is late. This is in case it does not. */
    bool is_waiting = self->awaiting || !self->generation;
    if (is_waiting && now - self->asked_at > self->timeout + self->lease && self->request_id > 0) {
        failure_format(&how, "left a request open for more than %g s (HP_TIMEOUT)", self->timeout);
        session_lose_daemon(self, how.text);
    }
}

void session_give_up(session *self, const char *reason) {
    self->has_fault = self->has_fault || !self->failed;
    fail(self, reason);
}

static uint64_t count_calls(const Hpd__Progress *progress) {
    uint64_t calls = 0;
    for (size_t i = 0; progress && i < progress->n_lanes; i++)
        calls += progress->lanes[i]->calls;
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

packed session_tick(session *self, double now) {
    check_deadlines(self, now);
    bool is_due = self->has_fault || now - self->beat_at >= beat_interval(self) ||
                  (self->has_news && session_may_beat(self, now));
    if (self->unreachable || !is_seated(self) || !is_due)
        return (packed){0};
    Hpd__Heartbeat heartbeat = HPD__HEARTBEAT__INIT;
    if (self->has_fault)
        heartbeat.fault = self->why.text;
    self->beat_at = now;
    self->has_news = false;
    self->has_fault = false;
    return pack(self, WIRE_REQUEST(HEARTBEAT, heartbeat, &heartbeat), 0);
}

double session_tick_interval(const session *self) {
    return fmin(LONGEST_TICK_INTERVAL, beat_interval(self));
}
