/* The replay log: what a worker that is behind its job gets in place of running an operation. */
#include "train/recovery/replay_log.h"

#include "support/support.h"

enum { BLANK = -1 };

static replay_log job_log;
static log_position leader;
static log_position follower;
static int64_t result;

static void blank(void *out, int64_t steps_done) {
    *(int64_t *)out = BLANK - steps_done;
}

static retryable operation_named(const char *name) {
    return (retryable){.name = name,
                       .result = &result,
                       .result_size = sizeof result,
                       .blank_result = blank,
                       .is_step = strcmp(name, "step") == 0,
                       .ends_run = strcmp(name, "finish") == 0};
}

static void begin(const char *name) {
    retryable operation = operation_named(name);
    ck_assert(replay_log_begin(&job_log, &leader, &operation, job_log.reached.steps_done,
                               &(random_state){0}));
}

static void commit(const char *name, int64_t value) {
    retryable operation = operation_named(name);
    begin(name);
    result = value;
    replay_log_commit(&job_log, &leader, &operation,
                      job_log.reached.steps_done + operation.is_step);
}

/* Whether the follower's call is answered from the log, in `result`. */
static bool follow(const char *name) {
    retryable operation = operation_named(name);
    result = 0;
    return replay_log_replay(&job_log, &follower, &operation);
}

TEST(a_follower_gets_each_kinds_results_in_order_until_the_pending_operation) {
    commit("step", 10);
    commit("a", 1);
    commit("b", 2);
    commit("a", 3);
    begin("b");
    ck_assert(follow("step") && result == 10);
    ck_assert(follow("b") && result == 2);
    ck_assert(follow("a") && result == 1);
    ck_assert(follow("a") && result == 3);
    ck_assert(!follow("b"));
}

TEST(a_follower_goes_straight_to_a_pending_step) {
    commit("step", 10);
    commit("a", 1);
    begin("step");
    ck_assert(!follow("step"));
    ck_assert_int_eq(follower.steps_done, 1);
    ck_assert(!log_position_is_after(&job_log.reached, &follower));
}

TEST(an_operation_from_before_the_last_step_has_a_blank_result) {
    commit("a", 1);
    commit("step", 10);
    commit("a", 2);
    ck_assert(follow("a") && result == BLANK - 1);
}

TEST(a_step_from_a_checkpoint_has_a_blank_result) {
    commit("step", 10);
    replay_log_jump(&job_log, 7);
    ck_assert(follow("step") && result == BLANK - 7);
}

TEST(only_the_latest_results_of_a_kind_are_kept) {
    for (int64_t number = 1; number <= REPLAY_RESULTS + 1; number++)
        commit("a", number);
    commit("b", 100);
    ck_assert(follow("a") && result == BLANK);
    ck_assert(follow("a") && result == 2);
}

TEST(an_operation_that_the_job_went_on_without_is_left_out_unless_it_ends_the_run) {
    begin("a");
    ck_assert(follow("b") && result == BLANK);
    ck_assert(!follow("finish"));
}
