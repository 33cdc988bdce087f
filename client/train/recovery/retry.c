/* The recovery handler: attempts an operation and has it committed, or reconfigures and tries
 * again. A worker that is behind the job gets the operation's result from the replay log. */
#include "train/recovery/retry.h"

#include <stddef.h>

#include "comm/control/long_wait.h"
#include "comm/job/vote.h"
#include "common/clock.h"
#include "train/recovery/reconfiguration.h"

/* A stop that takes longer may not be over before the launcher kills the worker. */
static const double LATE_STOP_SECONDS = 0.5;
/* A stop that abandons the step has to go through hpd first. */
static const double LATE_ABANDONING_SECONDS = 1;

static recovery *recovery_of(recovery_handler *handler) {
    return (recovery *)((char *)handler - offsetof(recovery, handler));
}

/* ---- Stops ---- */

/* A job without hpd has nobody to tell it to stop. */
static bool stops_alone(const recovery *self) {
    return self->abandons_steps && !self->job->control && self->is_asked_to_stop;
}

/* The interruption hook, which runs between the ops of a computation. */
static void check_interruption(hp_ctx *c) {
    recovery *self = recovery_of(c->comm->job->recovery_handler);
    if (stops_alone(self))
        ctx_set_error(c, HP_DISMISSED, "the job is to stop");
    if (self->abandons_steps)
        job_check(c);
    double asked_at = self->asked_to_stop_at;
    double patience = self->abandons_steps ? LATE_ABANDONING_SECONDS : LATE_STOP_SECONDS;
    if (asked_at > 0 && clock_monotonic() - asked_at > patience)
        self->callbacks->save_alone(c, self->user, SAVE_AS_PRECAUTION);
}

static void save_in_long_wait(void *user) {
    recovery *self = user;
    self->callbacks->save_alone(self->context, self->user,
                                self->asked_to_stop_at > 0 ? SAVE_AS_PRECAUTION
                                                           : SAVE_IN_LONG_WAIT);
}

/* ---- One attempt ---- */

static bool attempt_interruptibly(hp_ctx *c, const recovery *self, const retryable *operation) {
    bool computes = operation->is_step || operation->only_measures;
    *self->interruption_hook = computes ? check_interruption : NULL;
    bool has_succeeded = operation->attempt(c, operation->user);
    *self->interruption_hook = NULL;
    return has_succeeded;
}

static bool commit(hp_ctx *c, const recovery *self, const retryable *operation) {
    if (operation->is_step || operation->ends_run)
        return true; /* its attempt has voted */
    Hpd__Vote vote = recovery_make_vote(self, HPD__VOTE__KIND__CALL);
    vote.subject = (char *)operation->name;
    return vote_to_commit(c, &vote, NULL);
}

static bool attempt(hp_ctx *c, recovery *self, const retryable *operation) {
    const recovery_callbacks *callbacks = self->callbacks;
    replay_log *log = &self->log;
    /* Only the program can take steps again between which it has changed the state. */
    if (operation->only_measures && log->has_ever_changed_state &&
        recovery_steps_done(self) < log->reached.steps_done)
        log->awaits_lost_steps = true;
    callbacks->undo_changes(c, self->user, operation);
    c->random.seed = log->seed;
    if (operation->only_measures && (log->awaits_lost_steps || recovery_is_abandoning(self))) {
        operation->blank_result(operation->result, log->reached.steps_done);
        return ctx_ok(c);
    }
    if ((!operation->is_step && !callbacks->repeat_lost_steps(c, self->user)) ||
        !recovery_check_fingerprint(c, self, operation))
        return false;
    c->random.stream = log->stream;
    if (operation->saves_state && !callbacks->audit(c, self->user))
        return false;
    return attempt_interruptibly(c, self, operation) && commit(c, self, operation);
}

/* ---- The loop of attempts ---- */

static void begin(const hp_ctx *c, recovery *self, const retryable *operation) {
    if (replay_log_begin(&self->log, &self->own, operation, recovery_steps_done(self),
                         &c->random) &&
        operation->is_step)
        self->callbacks->note_step_call(self->user);
}

static bool may_try_again(hp_ctx *c, recovery *self) {
    if (c->status != HP_DISMISSED || !stops_alone(self) || self->job->is_stopped)
        return job_may_recover(c);
    hp_error_clear(c);
    self->job->is_stopped = true;
    return true;
}

static void retry_until_committed(hp_ctx *c, recovery *self, const retryable *operation) {
    begin(c, self, operation);
    do {
        if ((job_is_outside(c) || job_is_interrupted(c)) && !reconfiguration_run(c, self))
            break;
        if (replay_log_replay(&self->log, &self->own, operation)) {
            if (operation->is_step && self->own.steps_done > 0)
                random_enter_stream(c, self->own.steps_done - 1, RANDOM_BETWEEN_STEPS);
            return;
        }
        begin(c, self, operation);
        if (attempt(c, self, operation)) {
            replay_log_commit(&self->log, &self->own, operation, recovery_steps_done(self));
            return;
        }
    } while (may_try_again(c, self));
    self->callbacks->save_alone(c, self->user, SAVE_AFTER_FAILURE);
    self->log.pending = OPERATION_NONE;
}

static bool run(hp_ctx *c, recovery_handler *handler, const retryable *operation) {
    recovery *self = recovery_of(handler);
    if (!recovery_is_following(self))
        recovery_note_changes(c, self);
    handler->is_busy = true;
    self->job->skips_collectives = false;
    long_wait_set_handler((long_wait_handler){.run = save_in_long_wait, .user = self});
    retry_until_committed(c, self, operation);
    long_wait_set_handler((long_wait_handler){0});
    self->job->skips_collectives = self->log.pending != OPERATION_NONE;
    handler->is_busy = false;
    if (ctx_ok(c))
        self->mutable_version = self->callbacks->mutable_version(c, self->user);
    return ctx_ok(c);
}

static void before_leaving(hp_ctx *c, recovery_handler *handler) {
    recovery *self = recovery_of(handler);
    self->callbacks->save_alone(c, self->user, SAVE_BEFORE_LEAVING);
}

/* ---- A loss between operations ---- */

bool retry_is_cut_short(const hp_ctx *c, const recovery *self) {
    return c->status == HP_ERROR_JOB && recovery_is_installed(self) && !self->handler.is_busy &&
           self->own.step_calls > 0 && job_is_interrupted(c);
}

void retry_absorb_loss(hp_ctx *c, recovery *self) {
    if (!retry_is_cut_short(c, self))
        return;
    hp_error_clear(c);
    self->is_cut_short = self->log.pending == OPERATION_NONE;
    if (self->is_cut_short)
        recovery_note_changes(c, self);
    self->own.step_calls = -1; /* behind any other position */
}

/* ---- Installing the handler ---- */

static void remove_handler(job *joined) {
    joined->recovery_handler = NULL;
    joined->skips_collectives = false;
    if (joined->control)
        control_watch_stop_flag(joined->control, NULL, false);
}

bool retry_enlist(hp_ctx *c, recovery *self, bool is_first) {
    mesh_description full;
    mesh_describe_full(self->mesh, &full);
    Hpd__Vote vote = recovery_make_vote(self, HPD__VOTE__KIND__CREATE_TRAINER);
    vote.mesh = is_first ? &full.mesh : NULL;
    if (!vote_to_commit(c, &vote, NULL))
        return false;
    remove_handler(self->job);
    return true;
}

bool retry_install(hp_ctx *c, recovery *self, state_status newcomer_status) {
    replay_log_jump(&self->log, recovery_steps_done(self));
    self->own = self->log.reached;
    self->is_ready = !job_is_outside(c);
    self->status = self->is_ready ? STATE_COMMITTED : newcomer_status;
    self->handler = (recovery_handler){.run = run, .before_leaving = before_leaving};
    self->job->recovery_handler = &self->handler;
    self->mutable_version = self->callbacks->mutable_version(c, self->user);
    if (self->job->control)
        control_watch_stop_flag(self->job->control, &self->is_asked_to_stop, self->abandons_steps);
    return ctx_ok(c);
}

void retry_uninstall(recovery *self) {
    if (recovery_is_installed(self))
        remove_handler(self->job);
}
