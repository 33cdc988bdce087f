/* Drives the worker's side of the protocol without sockets. */
#include <stdlib.h>

#include "comm/session.h"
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

static void ask(void) {
    free(session_ask(&worker, WIRE_REQUEST(VOTE, vote, &(Hpd__Vote)HPD__VOTE__INIT), now).data);
}

static void get_seated(void) {
    session_init(&worker, "ipc://d", TIMEOUT, now);
    ask();
    Hpd__Seat seat = {PROTOBUF_C_MESSAGE_INIT(&hpd__seat__descriptor), 1, 0, 5};
    hear(1, WIRE_REPLY(
                JOINED, joined,
                (&(Hpd__Joined){PROTOBUF_C_MESSAGE_INIT(&hpd__joined__descriptor), &seat, LEASE})));
    hear(0, WIRE_REPLY(GENERATION, generation, &(Hpd__Generation)HPD__GENERATION__INIT));
}

/* Returns the number of heartbeats, each of which hpd answers if it is `alive`. */
static int let_time_pass(double seconds, bool alive) {
    int heartbeats = 0;
    for (double end = now + seconds; now < end;) {
        now += session_tick_interval(&worker);
        packed heartbeat = session_tick(&worker, now);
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
    get_seated();
    ck_assert_int_eq(let_time_pass(100 * LEASE, true), 1000);
    ck_assert(!worker.failed);
}

TEST(a_daemon_that_falls_silent_ends_with_the_lease) {
    get_seated();
    let_time_pass(LEASE + 0.25, false);
    ck_assert(worker.unreachable);
    ck_assert_str_eq(worker.why.text, "hpd at ipc://d has been silent for 10 s");
}

TEST(a_worker_that_was_stopped_does_not_blame_the_daemon) {
    get_seated();
    now += 5 * LEASE;
    let_time_pass(1, true);
    ck_assert(!worker.failed);
}

TEST(a_request_has_a_deadline_even_if_the_daemon_keeps_none) {
    get_seated();
    ask();
    let_time_pass(TIMEOUT + LEASE + 1, true);
    ck_assert_ptr_nonnull(strstr(worker.why.text, "left a request open"));
}

TEST(a_late_copy_of_an_old_answer_answers_nothing) {
    get_seated();
    ask();
    hear_done(1);
    ck_assert(worker.awaiting);
    hear_done(2);
    ck_assert(!worker.awaiting);
}

TEST(the_first_cause_of_failure_stands) {
    get_seated();
    hear(0, WIRE_REPLY(REFUSAL, refusal,
                       (&(Hpd__Refusal){PROTOBUF_C_MESSAGE_INIT(&hpd__refusal__descriptor),
                                        "rank 1 died"})));
    session_lose_daemon(&worker, "closed the connection");
    ck_assert_str_eq(worker.why.text, "rank 1 died");
}
