/* Makes a trainer from its options, together with the other workers, and destroys it. */
#include <inttypes.h>

#include "checkpoint/settings.h"
#include "common/layout/axis_role.h"
#include "runtime/sized.h"
#include "train/agreement.h"
#include "train/emergency_save.h"
#include "train/recoverable.h"
#include "train/recovery/retry.h"
#include "train/validation.h"

enum { USUAL_AUDIT_INTERVAL = 100 };

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_trainer *self = object_pointer;
    if (recovery_is_installed(&self->recovery))
        emergency_save(c, self, SAVE_BEFORE_LEAVING);
    retry_uninstall(&self->recovery);
    if (self->destroy)
        self->destroy(self->work.payload);
    metrics_close(c, &self->metrics);
    trainer_free_parts(c, self);
    recoverable_free(c, self);
    object_release(c, self->work.plan);
    object_release(c, self->checkpoints);
    object_release(c, self->optimizer);
    object_release(c, self->job);
}

static void warn_of_idleness(hp_ctx *c, const parallel_plan *plan, int64_t micro_batches) {
    int64_t replicas = mesh_count(plan->mesh, plan->data_axes);
    int64_t stages = mesh_count(plan->mesh, plan->pipeline_axes);
    if (micro_batches < replicas * stages)
        ctx_warn(c,
                 "a step has fewer micro-batches (%" PRId64 ") than the job has %s (%" PRId64
                 "), so some will be idle",
                 micro_batches, plan->tensor_axes ? "tensor-parallel groups" : "workers",
                 replicas * stages);
}

static void warn_of_unused_mesh(hp_ctx *c, const hp_module *model) {
    for (const hp_mesh *mesh = c->comm->meshes; mesh && !model->parallel; mesh = mesh->next) {
        for (int axis = 0; mesh->whole == mesh && !mesh->is_imagined && axis < mesh->axis_count;
             axis++) {
            if (axis_role_of(mesh->names[axis]) != AXIS_TENSOR || mesh->sizes[axis] == 1)
                continue;
            ctx_warn(c,
                     "mesh %s has a tp axis, but the model has no plan, so every worker holds all "
                     "of it; see hp_parallel_apply",
                     mesh->name.text);
            return;
        }
    }
}

static bool take_checkpoints(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options) {
    self->checkpoints = object_retain(options->checkpoints);
    self->checkpoint_every = options->checkpoint_every;
    SIZED_READ(c, &self->saving, options->saving, "hp_checkpoints_save_options");
    self->saving.size = sizeof self->saving;
    if (self->checkpoint_every < 0 || (self->checkpoint_every > 0 && !self->checkpoints))
        return REJECT(c, "checkpoint_every needs `checkpoints`, and cannot be negative");
    if (!job_is_outside(c) && hp_checkpoints_step(self->checkpoints) > self->optimizer->steps_done)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "%s is ahead of the optimizer, and would be replaced; call "
                        "hp_checkpoints_load first",
                        hp_checkpoints_describe(c, self->checkpoints));
    if (self->checkpoints)
        checkpoints_require_micro_batches(c, self->checkpoints, self->micro_batches);
    return ctx_ok(c);
}

/* A newcomer's parameters may have no values yet, and its parts have to wait for its place. */
static void set_up(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options) {
    self->job = object_retain(job_of(c));
    self->micro_batches = options->micro_batches;
    self->steps = options->steps;
    self->restore = options->restore;
    self->count_tokens = options->count_tokens;
    self->audit_every =
        options->audit_every == 0 ? USUAL_AUDIT_INTERVAL : max_i64(options->audit_every, 0);
    if (!trainer_read_micro_batches(c, &self->micro_batches) || !self->job ||
        !take_checkpoints(c, self, options) || !validation_set_up(c, self, options))
        return;
    bool is_newcomer = job_is_outside(c);
    parallel_plan *plan = parallel_of(c, self->optimizer->model);
    self->work.plan = plan;
    if (!plan)
        return;
    recoverable_init(self, options->abandons_steps != 0);
    if (!parallel_check_real(c, plan) ||
        !(is_newcomer ? optimizer_allocate(c, self->optimizer, false) : trainer_prepare(c, self)) ||
        !agreement_reach(c, self))
        return;
    if (hp_job_leads(c)) {
        warn_of_idleness(c, plan, self->micro_batches);
        warn_of_unused_mesh(c, self->optimizer->model);
    }
    if ((!options->metrics || metrics_init(c, &self->metrics, options->metrics)) &&
        (is_newcomer || trainer_make_parts(c, self)))
        recoverable_enlist(c, self);
}

hp_status hp_trainer_create(hp_ctx *c, hp_optimizer *optimizer, hp_summed_loss loss, void *payload,
                            const hp_trainer_options *given, hp_trainer **out) {
    hp_trainer_options options;
    hp_trainer *self = NULL;
    if (!loss)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the loss function is NULL");
    if (SIZED_READ(c, &options, given, "hp_trainer_options") &&
        ctx_require(c, optimizer, "the optimizer") && ctx_require(c, out, "hp_trainer_create: out"))
        self = object_create(c, sizeof *self, finalize);
    if (self) {
        self->context = c;
        self->optimizer = object_retain(optimizer);
        self->work.loss = loss;
        self->work.payload = payload;
        self->destroy = options.destroy;
        set_up(c, self, &options);
    } else if (options.destroy) {
        options.destroy(payload);
    }
    if (out)
        *out = object_own(c, self);
    return hp_check(c);
}

void hp_trainer_destroy(hp_ctx *c, hp_trainer *trainer) {
    object_disown(c, trainer);
}
