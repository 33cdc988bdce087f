/* Drives the worker's side of the protocol without sockets. */
#include <stdlib.h>

#include "comm/control/session.h"
#include "support/support.h"

enum { LEASE = 10, TIMEOUT = 30 };

static session worker;
static double now;

static void hear(uint64_t id, Hpd__Reply *reply) {
    reply->id = id;
    session_receive(&worker, wire_copy(&reply->base), now);
}

static void hear_done(uint64_t id) {
    hear(id, WIRE_REPLY(DONE, done, &(Hpd__Done)HPD__DONE__INIT));
}

static Hpd__Request fact_request;
static Hpd__Fact fact = HPD__FACT__INIT;

static void ask(void) {
    fact_request = *WIRE_REQUEST(FACT, fact, &fact);
    session_ask(&worker, &fact_request, now);
    free(session_next_message(&worker, now).data);
}

static void join_job(void) {
    session_init(&worker, "ipc://d", TIMEOUT, now);
    Hpd__Join join = HPD__JOIN__INIT;
    join.job = (char *)"j";
    join.world_size = 1;
    Hpd__Request *request = WIRE_REQUEST(JOIN, join, &join);
    session_ask(&worker, request, now);

    Hpd__RankSlot rank_slot = HPD__RANK_SLOT__INIT;
    rank_slot.job = 1;
    rank_slot.token = 5;
    Hpd__Joined joined = HPD__JOINED__INIT;
    joined.rank_slot = &rank_slot;
    joined.lease = LEASE;
    hear(1, WIRE_REPLY(JOINED, joined, &joined));

    Hpd__Worker self = HPD__WORKER__INIT;
    Hpd__Worker *members[] = {&self};
    Hpd__GenerationId id = HPD__GENERATION_ID__INIT;
    id.epoch = 1;
    id.counter = 1;
    Hpd__Generation first = HPD__GENERATION__INIT;
    first.id = &id;
    first.n_members = 1;
    first.members = members;
    first.timeout = TIMEOUT;
    hear(0, WIRE_REPLY(GENERATION, generation, &first));
}

/* Returns the number of heartbeats, each of which hpd answers if it is `alive`. */
static int let_time_pass(double seconds, bool alive) {
    int heartbeats = 0;
    for (double end = now + seconds; now < end;) {
        now += session_tick_interval(&worker);
        session_tick(&worker, now);
        packed heartbeat = session_next_message(&worker, now);
        heartbeats += heartbeat.data != NULL;
        if (heartbeat.data && alive)
            hear_done(0);
        free(heartbeat.data);
    }
    return heartbeats;
}

TEST(a_daemon_that_never_answers_is_given_five_seconds) {
    session_init(&worker, "ipc://d", TIMEOUT, now);
    ask();
    let_time_pass(5, false);
    ck_assert(!worker.failed);
    let_time_pass(0.25, false);
    ck_assert_str_eq(worker.why.text, "hpd at ipc://d did not answer in 5 s; is it running?");
}

TEST(a_computing_worker_sends_ten_heartbeats_a_lease_for_as_long_as_it_takes) {
    join_job();
    ck_assert_int_eq(let_time_pass(100 * LEASE, true), 1000);
    ck_assert(!worker.failed);
}

TEST(a_daemon_that_falls_silent_is_called_anew_after_the_lease_and_given_up_at_the_timeout) {
    join_job();
    let_time_pass(LEASE + 0.25, false);
    ck_assert(worker.wants_new_connection);
    let_time_pass(TIMEOUT - LEASE - 1, false);
    ck_assert(!worker.failed);
    let_time_pass(1.5, false);
    ck_assert(worker.unreachable);
    ck_assert_str_eq(worker.why.text,
                     "hpd at ipc://d has stopped, died or been cut off, and has not "
                     "come back in 30 s (HP_TIMEOUT)");
}

TEST(a_worker_that_was_stopped_does_not_blame_the_daemon) {
    join_job();
    now += 5 * LEASE;
    let_time_pass(1, true);
    ck_assert(!worker.failed);
}

TEST(a_request_has_a_deadline_even_if_the_daemon_keeps_none) {
    join_job();
    ask();
    let_time_pass(TIMEOUT + LEASE + 1, true);
    ck_assert_ptr_nonnull(strstr(worker.why.text, "left a request open"));
}

TEST(a_late_copy_of_an_old_answer_answers_nothing) {
    join_job();
    ask();
    hear_done(1);
    ck_assert(worker.request);
    hear_done(2);
    ck_assert(!worker.request);
}

TEST(a_fault_reaches_the_daemon_before_a_leave_without_an_error) {
    join_job();
    session_give_up(&worker, "it went wrong");
    Hpd__Leave leave = HPD__LEAVE__INIT;
    session_ask(&worker, WIRE_REQUEST(LEAVE, leave, &leave), now);
    packed first = session_next_message(&worker, now);
    ck_assert(memmem(first.data, first.size, "it went wrong", strlen("it went wrong")));
    free(first.data);
}

TEST(the_first_cause_of_failure_stands) {
    join_job();
    Hpd__Refusal refusal = HPD__REFUSAL__INIT;
    refusal.reason = (char *)"rank 1 died";
    hear(0, WIRE_REPLY(REFUSAL, refusal, &refusal));
    session_abandon(&worker, "closed the connection");
    ck_assert_str_eq(worker.why.text, "rank 1 died");
}
