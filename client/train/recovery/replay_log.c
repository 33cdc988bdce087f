/* Counts and records a job's retryable operations, and answers a follower's from the record. */
#include "train/recovery/replay_log.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

operation_kind operation_kind_of(const retryable *operation) {
    if (operation->is_step)
        return OPERATION_STEP;
    return XXH3_64bits(operation->name, strlen(operation->name));
}

/* The index in `done` of the kind's count, or of the free entry that it would take. */
static size_t find_entry(const log_position *self, operation_kind kind) {
    size_t entry = 0;
    while (entry < REPLAY_KINDS - 1 && self->done[entry].count > 0 &&
           self->done[entry].kind != kind)
        entry++;
    return entry;
}

static int64_t count_of_kind(const log_position *self, operation_kind kind) {
    return self->done[find_entry(self, kind)].count;
}

static void count_one_more(log_position *self, operation_kind kind) {
    operation_count *entry = &self->done[find_entry(self, kind)];
    entry->kind = kind;
    entry->count++;
}

static int64_t count_all(const log_position *self) {
    int64_t count = 0;
    for (size_t entry = 0; entry < REPLAY_KINDS; entry++)
        count += self->done[entry].count;
    return count;
}

bool log_position_is_after(const log_position *self, const log_position *other) {
    if (self->step_calls != other->step_calls)
        return self->step_calls > other->step_calls;
    return count_all(self) > count_all(other);
}

void replay_log_jump(replay_log *self, int64_t steps_done) {
    self->reached =
        (log_position){.step_calls = self->reached.step_calls, .steps_done = steps_done};
    self->pending = OPERATION_NONE;
    self->step_loss = NAN;
    self->has_step_result = false;
}

static log_position after_last_step(const replay_log *self) {
    return (log_position){.step_calls = self->reached.step_calls,
                          .steps_done = self->reached.steps_done};
}

static bool has_missed_step(const replay_log *self, const log_position *own) {
    return own->step_calls != self->reached.step_calls ||
           own->steps_done != self->reached.steps_done;
}

bool replay_log_is_ahead(const replay_log *self, const log_position *own) {
    return self->pending != OPERATION_NONE || has_missed_step(self, own);
}

bool replay_log_begin(replay_log *self, log_position *own, const retryable *operation,
                      int64_t steps_done, const random_state *random) {
    if (replay_log_is_ahead(self, own))
        return false;
    if (steps_done != self->reached.steps_done)
        replay_log_jump(self, steps_done);
    *own = self->reached;
    self->pending = operation_kind_of(operation);
    self->seed = random->seed;
    self->stream = random->stream;
    return true;
}

/* `recorded` is NULL if the log has no result for the operation. */
static void give_result(const replay_log *self, const retryable *operation, const void *recorded) {
    if (recorded && operation->result)
        memcpy(operation->result, recorded, operation->result_size);
    else if (operation->blank_result)
        operation->blank_result(operation->result, self->reached.steps_done);
}

static bool replay_step(const replay_log *self, log_position *own, const retryable *operation) {
    if (!has_missed_step(self, own))
        return false;
    if (self->pending == OPERATION_STEP) {
        *own = self->reached;
        return false;
    }
    *own = after_last_step(self);
    give_result(self, operation, self->has_step_result ? self->step_result : NULL);
    return true;
}

bool replay_log_replay(const replay_log *self, log_position *own, const retryable *operation) {
    if (operation->is_step)
        return replay_step(self, own, operation);
    if (operation->ends_run && has_missed_step(self, own))
        *own = after_last_step(self);
    operation_kind kind = operation_kind_of(operation);
    int64_t number = count_of_kind(own, kind);
    int64_t age = count_of_kind(&self->reached, kind) - number;
    bool was_run = !has_missed_step(self, own) && age > 0;
    bool was_left_out =
        has_missed_step(self, own) || (self->pending != OPERATION_NONE && self->pending != kind);
    if (!was_run && (!was_left_out || operation->ends_run))
        return false;
    const void *recorded = self->results[find_entry(&self->reached, kind)][number % REPLAY_RESULTS];
    give_result(self, operation, was_run && age <= REPLAY_RESULTS ? recorded : NULL);
    if (was_run)
        count_one_more(own, kind);
    return true;
}

static void record_step(replay_log *self, const retryable *operation, int64_t steps_done) {
    memcpy(self->step_result, operation->result, operation->result_size);
    self->has_step_result = true;
    self->reached =
        (log_position){.step_calls = self->reached.step_calls + 1, .steps_done = steps_done};
    self->has_changed_state = false;
    self->awaits_lost_steps = false;
}

static void record_other(replay_log *self, const retryable *operation) {
    operation_kind kind = operation_kind_of(operation);
    size_t entry = find_entry(&self->reached, kind);
    int64_t number = self->reached.done[entry].count;
    if (operation->result)
        memcpy(self->results[entry][number % REPLAY_RESULTS], operation->result,
               operation->result_size);
    count_one_more(&self->reached, kind);
}

void replay_log_commit(replay_log *self, log_position *own, const retryable *operation,
                       int64_t steps_done) {
    if (operation->is_step)
        record_step(self, operation, steps_done);
    else
        record_other(self, operation);
    self->pending = OPERATION_NONE;
    *own = self->reached;
}
