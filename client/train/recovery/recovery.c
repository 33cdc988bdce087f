/* What the recovery object tells hpd of the state, and how it checks that a rollback has led back
 * to the same state. */
#include "train/recovery/recovery.h"

#include <inttypes.h>
#include <math.h>

#include "common/clock.h"

int64_t recovery_steps_done(const recovery *self) {
    return self->callbacks->summarize(self->user).steps_done;
}

Hpd__Vote recovery_make_vote(const recovery *self, Hpd__Vote__Kind kind) {
    state_summary state = self->callbacks->summarize(self->user);
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.kind = kind;
    vote.steps_done = (uint64_t)state.steps_done;
    if (!job_is_outside(self->context)) {
        vote.part = (uint32_t)state.part;
        vote.held_part = vote.part + 1;
        vote.checkpoint_step = (uint64_t)state.checkpoint_step;
    }
    return vote;
}

phrase recovery_describe_hash(uint64_t hash) {
    return phrase_format("hash %016" PRIx64, hash);
}

bool recovery_announce_ready(hp_ctx *c, recovery *self, const char *lack) {
    mesh_description full;
    mesh_describe_full(self->mesh, &full);
    Hpd__Ready ready = HPD__READY__INIT;
    ready.mesh = &full.mesh;
    ready.awaits_newcomer = *lack != '\0';
    ready.reason = (char *)lack;
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(READY, ready, &ready), HPD__REPLY__BODY_DONE);
    bool goes_on = answer && !answer->done->is_stopped;
    self->is_ready = self->is_ready || answer;
    wire_free(answer);
    return goes_on;
}

void recovery_discard_state(hp_ctx *c, recovery *self) {
    self->status = STATE_NONE;
    self->callbacks->discard(c, self->user);
}

void recovery_note_changes(hp_ctx *c, recovery *self) {
    if (self->callbacks->mutable_version(c, self->user) == self->mutable_version)
        return;
    self->log.has_changed_state = true;
    self->log.has_ever_changed_state = true;
}

void recovery_request_stop(recovery *self) {
    self->is_asked_to_stop = true;
    if (self->asked_to_stop_at == 0)
        self->asked_to_stop_at = clock_monotonic();
}

state_fingerprint recovery_take_fingerprint(hp_ctx *c, const recovery *self) {
    const replay_log *log = &self->log;
    bool is_at_pending_operation = self->status == STATE_COMMITTED &&
                                   !log_position_is_after(&log->reached, &self->own) &&
                                   recovery_steps_done(self) == log->reached.steps_done;
    if (!is_at_pending_operation)
        return (state_fingerprint){0};
    return (state_fingerprint){.steps_done = log->reached.steps_done,
                               .pending = log->pending,
                               .loss = log->step_loss,
                               .mutable_hash = self->callbacks->mutable_hash(c, self->user)};
}

static bool fail_for_difference(hp_ctx *c, const char *what, int64_t steps_done) {
    ctx_set_error(
        c, HP_ERROR_STATE,
        "a rollback has not come back to the %s that the job had after step %" PRId64
        ", as when a program changes its model or optimizer between steps; start it again "
        "to resume from the checkpoint",
        what, steps_done);
    return job_drain_collectives(c);
}

bool recovery_check_fingerprint(hp_ctx *c, recovery *self, const retryable *next) {
    state_fingerprint before = self->log.before_rollback;
    if (self->log.awaits_lost_steps && !next->is_step)
        return fail_for_difference(c, "weights", before.steps_done);
    if (before.steps_done == 0 || before.steps_done != recovery_steps_done(self) ||
        before.pending != operation_kind_of(next))
        return true;
    self->log.before_rollback = (state_fingerprint){0};
    bool has_other_loss =
        isfinite(before.loss) && isfinite(self->last_loss) && before.loss != self->last_loss;
    if (!has_other_loss && before.mutable_hash == self->callbacks->mutable_hash(c, self->user))
        return true;
    return fail_for_difference(c, has_other_loss ? "loss" : "buffers and optimizer's settings",
                               before.steps_done);
}
