/* Lends a model its parameters, and makes a pass of a call that comes from outside any. */
#include "parallel/pass.h"

#include "autograd/graph/node.h"
#include "ops/buffer_update.h"
#include "parallel/zero/zero.h"

static storage *regather(hp_ctx *c, unshard_hook *source) {
    const plan_parameter *self = (plan_parameter *)source;
    if (self->plan && self->plan->is_in_pass)
        return shards_gather(c, self->plan->shards, self->number);
    ctx_set_error(c, HP_ERROR_STATE, "a sharded model's backward runs only in hp_trainer_step");
    return NULL;
}

/* The parameter as the model's code sees it. It has the parameter's own node, so that hooks and
 * gradients go where they would without a plan. */
static tensor *present(hp_ctx *c, const plan_parameter *self, storage *contents) {
    tensor *value = self->value;
    shape local = plan_parameter_working_shape(self);
    tensor *shown = contents ? tensor_describe(c, value->dtype, &local) : NULL;
    if (!shown)
        return NULL;
    shown->shape = value->shape;
    shown->layout = self->working;
    shown->storage = object_retain(contents);
    shown->is_stand_in = true;
    shown->parameter_path = object_retain(value->parameter_path);
    shown->attributes = object_retain(value->attributes);
    edge leaf = value->requires_grad ? node_edge_to(c, value) : (edge){0};
    if (leaf.source) {
        leaf.source->output_specs[0].layout = self->working;
        node_give_history(shown, leaf);
    }
    return shown;
}

static tensor *present_hollow(hp_ctx *c, const plan_parameter *self) {
    storage *nothing = storage_create(c, 0, &meta_device);
    if (nothing) {
        nothing->serial = self->value->storage->serial;
        nothing->is_parameter = true;
    }
    tensor *shown = present(c, self, nothing);
    object_release(c, nothing);
    return shown;
}

static tensor *unshard(hp_ctx *c, unshard_hook *source) {
    const plan_parameter *self = (plan_parameter *)source;
    const parallel_plan *plan = self->plan;
    if (!plan->is_in_pass)
        return object_retain(self->value);
    if (plan->pipeline && !pipeline_is_on_stage(plan->pipeline))
        return present_hollow(c, self);
    if (plan->pipeline && !pipeline_check_use(c, plan->pipeline, self))
        return NULL;
    if (!plan->shards)
        return present(c, self, self->value->storage);
    if (c->mode.is_dry_run && shards_stay_gathered(plan))
        return present_hollow(c, self);
    return present(c, self, regather(c, source));
}

void pass_begin(hp_ctx *c, parallel_plan *self, int stage, bool is_backward) {
    if (self->is_in_pass)
        ctx_set_error(c, HP_ERROR_STATE, "a model cannot be trained or evaluated while it runs");
    if (!c->mode.is_dry_run)
        parallel_check_real(c, self);
    self->is_in_pass = true;
    c->mode.is_tensor_parallel = self->tensor_axes != 0;
    if (self->shards)
        shards_begin_pass(c, self->shards, stage, is_backward);
    if (self->pipeline)
        pipeline_begin_pass(c, self->pipeline, stage, is_backward);
}

void pass_end(hp_ctx *c, parallel_plan *self) {
    if (self->pipeline)
        pipeline_end_pass(c, self->pipeline);
    if (self->shards)
        shards_end_pass(c, self->shards);
    self->is_in_pass = false;
}

bool pass_finish_all(hp_ctx *c, parallel_plan *self) {
    if (self->pipeline)
        handoff_await(c, &self->pipeline->mail, INT64_MAX);
    if (self->shards)
        shards_rest(c, self->shards);
    return ctx_ok(c);
}

static void enter_model(hp_ctx *c, void *plan, hp_tensor *inputs, int64_t count) {
    (void)inputs;
    (void)count;
    parallel_plan *self = plan;
    c->mode.is_tensor_parallel = self->tensor_axes != 0;
    if (self->calls_open > 0) {
        self->calls_open++;
    } else if (!self->is_in_pass && (self->pipeline || self->shards)) {
        self->calls_open = 1;
        c->mode.grad_enabled = false;
        if (self->pipeline) /* or only one stage's copy of a buffer would change */
            c->mode.buffer_update_hook = buffer_update_discarding_hook();
        pass_begin(c, self, ALL_STAGES, false);
    }
}

static void leave_model(hp_ctx *c, void *plan, hp_tensor *outputs, int64_t count) {
    parallel_plan *self = plan;
    if (self->calls_open == 0 || --self->calls_open > 0)
        return;
    pass_end(c, self);
    if (pass_finish_all(c, self) && self->pipeline)
        pipeline_share_outputs(c, self->pipeline, outputs, count);
}

void pass_escort(parallel_plan *self, hp_module *model) {
    if (self->pipeline || self->shards || self->tensor_axes)
        model->plan_hooks[FORWARD_HOOK_OF_MODEL] =
            (forward_hook){.enter = enter_model, .leave = leave_model, .owner = self};
    for (int64_t i = 0; (self->pipeline || self->shards) && i < self->count; i++) {
        plan_parameter *held = self->holdings[i];
        held->base.unshard = unshard;
        held->base.regather = regather;
        held->value->unshard_hook = &held->base;
    }
}
