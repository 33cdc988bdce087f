/* The trainer's side of recovery: the callbacks through which train/recovery/, which knows no
 * tensors, reaches the model, the optimizer, the checkpoints and the metrics. */
#include "train/recoverable.h"

#include "autograd/context.h"
#include "checkpoint/checkpoints.h"
#include "checkpoint/reconfigure.h"
#include "checkpoint/state_list.h"
#include "train/audit.h"
#include "train/emergency_save.h"
#include "train/recovery/retry.h"
#include "train/rollback.h"
#include "train/step.h"

static state_summary summarize(const void *user) {
    const hp_trainer *self = user;
    return (state_summary){
        .steps_done = self->optimizer->steps_done,
        .checkpoint_step = self->checkpoints ? self->checkpoints->best_known.step : 0,
        .part = job_is_outside(self->context) ? 0 : trainer_own_part(self).number};
}

static uint64_t mutable_version(hp_ctx *c, void *user) {
    const hp_trainer *self = user;
    return mutable_state_version(c, self->optimizer);
}

static uint64_t mutable_hash(hp_ctx *c, void *user) {
    const hp_trainer *self = user;
    return mutable_state_hash(c, self->optimizer);
}

static void discard(hp_ctx *c, void *user) {
    hp_trainer *self = user;
    kept_state_clear(c, &self->kept);
}

static void save_alone(hp_ctx *c, void *user, save_occasion occasion) {
    emergency_save(c, user, occasion);
}

/* ---- Around an operation ---- */

static void note_step_call(void *user) {
    const hp_trainer *self = user;
    const hp_optimizer *optimizer = self->optimizer;
    if (optimizer->steps_done == 0)
        settings_snapshot_take(self->rollback_settings[ROLLBACK_TO_START], optimizer);
    else if (optimizer->steps_done == hp_checkpoints_step(self->checkpoints))
        settings_snapshot_take(self->rollback_settings[ROLLBACK_TO_CHECKPOINT], optimizer);
}

/* A program that has been told of a step from a checkpoint, or whose evaluation a rollback has left
 * out, may change the model for a step that it is not at, at any point up to its next. */
static void undo_changes(hp_ctx *c, void *user, const retryable *next) {
    hp_trainer *self = user;
    const settings_snapshot *settings = self->as_recovered.settings;
    bool keeps_settings = settings && settings->steps_done >= 0;
    bool lasts = settings && (!keeps_settings || self->recovery.log.awaits_lost_steps);
    model_snapshot_restore(c, &self->as_recovered, self->optimizer);
    if (lasts && !next->is_step)
        model_snapshot_take(c, &self->as_recovered, self->optimizer, keeps_settings);
}

static bool repeat_lost_steps(hp_ctx *c, void *user) {
    return step_repeat_lost(c, user);
}

static bool audit(hp_ctx *c, void *user) {
    const hp_trainer *self = user;
    return self->audit_every == 0 || audit_replicas(c, self);
}

/* ---- In a reconfiguration ---- */

static void suspend(hp_ctx *c, void *user) {
    hp_trainer *self = user;
    model_snapshot_restore(c, &self->as_recovered, self->optimizer);
    trainer_free_parts(c, self);
    self->undecided = NULL;
}

static bool keep_old_part(hp_ctx *c, hp_trainer *self, state_claim *claim) {
    if (!kept_state_fill(c, &self->kept, self->work.plan, self->optimizer))
        return false;
    replica_part part = replica_part_at(self->work.plan, &self->kept.location);
    claim->steps_done = self->kept.steps_done;
    claim->held_at = self->kept.location;
    claim->part = part.number;
    claim->part_count = part.count;
    return true;
}

static bool move(hp_ctx *c, void *user, reconfiguration *attempt) {
    hp_trainer *self = user;
    if (self->recovery.status != STATE_NONE && !keep_old_part(c, self, &attempt->own_claim))
        return false;
    const Hpd__Mesh *fitted = self->job->member.generation->mesh;
    bool has_moved = false;
    return job_is_outside(c) || (parallel_reconfigure(c, self->work.plan, fitted, &has_moved) &&
                                 module_load_base(c, self->optimizer->model) &&
                                 optimizer_allocate(c, self->optimizer, has_moved));
}

/* The metrics: the last step's line, which the file may lack, and what is recorded for the next. */
static void share(hp_ctx *c, void *user, const reconfiguration *attempt) {
    hp_trainer *self = user;
    metrics_line line = attempt->source_is_voter ? self->metrics.last : (metrics_line){0};
    if (reconfiguration_broadcast(c, attempt, &line, sizeof line))
        self->metrics.last = line;
    metrics_pack_recorded(&self->metrics, &line);
    if (reconfiguration_broadcast(c, attempt, &line, sizeof line))
        metrics_unpack_recorded(&self->metrics, &line);
}

/* Saves that were made while this worker was away, or before it came. */
static void learn_of_saves(const hp_trainer *self) {
    const Hpd__Decision *last = self->job->member.generation->last_commit;
    if (self->checkpoints && last &&
        (int64_t)last->checkpoint_step > self->checkpoints->best_known.step)
        self->checkpoints->best_known = (held_checkpoint){.step = (int64_t)last->checkpoint_step};
}

static bool may_anybody_return(const job *joined) {
    for (int64_t rank = 0; rank < joined->world_size; rank++)
        if (joined->member.generation->members[rank]->may_return)
            return true;
    return false;
}

static bool find_state(hp_ctx *c, hp_trainer *self, reconfiguration *attempt) {
    learn_of_saves(self);
    if (attempt->has_every_part)
        state_transfer_run(c, &attempt->members, self->work.plan, self->optimizer, &self->kept);
    else if (may_anybody_return(self->job)) /* with the part that this worker's would fit */
        emergency_save(c, self, SAVE_AS_PRECAUTION);
    if (job_is_outside(c) || !parallel_reconfigure_groups(c, self->work.plan) ||
        (self->checkpoints && !checkpoints_reconfigure(c, self->checkpoints)) ||
        (attempt->has_every_part && !rollback_finds_later_checkpoint(c, self)))
        return ctx_ok(c);
    return rollback_run(c, self, attempt);
}

static bool restore(hp_ctx *c, void *user, reconfiguration *attempt) {
    hp_trainer *self = user;
    if (!find_state(c, self, attempt))
        return false;
    if (!job_is_outside(c))
        trainer_make_parts(c, self);
    if (hp_job_leads(c) && mesh_register_reconfigured(c, self->work.plan->mesh->whole))
        metrics_take_over(c, &self->metrics);
    return ctx_ok(c);
}

/* A worker that has to follow the job keeps a snapshot, for undo_changes. */
static bool resume(hp_ctx *c, void *user, bool has_jumped) {
    hp_trainer *self = user;
    self->waits_for_holders_since = 0;
    if (job_is_outside(c) || (!has_jumped && self->recovery.log.pending == OPERATION_NONE))
        return true;
    return model_snapshot_take(c, &self->as_recovered, self->optimizer, !has_jumped);
}

static const recovery_callbacks CALLBACKS = {.summarize = summarize,
                                             .mutable_version = mutable_version,
                                             .mutable_hash = mutable_hash,
                                             .discard = discard,
                                             .save_alone = save_alone,
                                             .note_step_call = note_step_call,
                                             .undo_changes = undo_changes,
                                             .repeat_lost_steps = repeat_lost_steps,
                                             .audit = audit,
                                             .suspend = suspend,
                                             .move = move,
                                             .share = share,
                                             .restore = restore,
                                             .resume = resume};

/* ---- Enlisting ---- */

void recoverable_init(hp_trainer *self, bool abandons_steps) {
    self->recovery = (recovery){.context = self->context,
                                .job = self->job,
                                .mesh = self->work.plan->mesh,
                                .callbacks = &CALLBACKS,
                                .user = self,
                                .abandons_steps = abandons_steps,
                                .interruption_hook = &self->context->autograd->check_interruption};
}

static bool has_values(hp_ctx *c, hp_optimizer *optimizer) {
    state_list state = {0};
    bool has_all = state_list_add_all(c, &state, optimizer);
    for (size_t i = 0; i < state.count; i++)
        has_all = has_all && !(state.items[i].own && state.items[i].own->storage->is_uninitialized);
    memory_free(c, state.items);
    return has_all;
}

static bool install(hp_ctx *c, hp_trainer *self) {
    _Static_assert((int)ROLLBACK_TARGETS <= (int)RECOVERY_ATTACHMENTS, "each is an attachment");
    hp_optimizer *optimizer = self->optimizer;
    for (int i = 0; i < ROLLBACK_TARGETS; i++) {
        self->rollback_settings[i] = settings_snapshot_create(c, optimizer);
        self->recovery.attachments[i] = (log_attachment){
            .bytes = self->rollback_settings[i], .size = settings_snapshot_bytes(optimizer)};
    }
    if (!ctx_ok(c))
        return false;
    settings_snapshot_take(self->rollback_settings[ROLLBACK_TO_START], optimizer);
    bool brings_weights = job_is_outside(c) && has_values(c, optimizer);
    if (self->checkpoints)
        checkpoints_keep_for_retry(c, self->checkpoints, optimizer->model, optimizer,
                                   &self->saving);
    return retry_install(c, &self->recovery, brings_weights ? STATE_INITIAL : STATE_NONE);
}

bool recoverable_enlist(hp_ctx *c, hp_trainer *self) {
    bool is_first = self->job->trainers == 1;
    if (job_is_outside(c) && !is_first)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "a worker that joins a running job can make only one trainer");
    if (!job_is_outside(c) && !retry_enlist(c, &self->recovery, is_first))
        return false;
    return !is_first || install(c, self);
}

void recoverable_free(hp_ctx *c, hp_trainer *self) {
    kept_state_clear(c, &self->kept);
    model_snapshot_restore(c, &self->as_recovered, NULL);
    for (int i = 0; i < ROLLBACK_TARGETS; i++)
        memory_free(c, self->rollback_settings[i]);
}
