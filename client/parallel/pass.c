/* The hooks by which a plan takes part in a model's run: the unshard hook of each parameter, and
 * the forward hook that makes a pass of a call from outside the trainer. */
#include "parallel/pass.h"

#include "autograd/graph/node.h"
#include "ops/buffer_update.h"
#include "parallel/pipeline/pipeline.h"
#include "parallel/zero/zero.h"

/* Unshards a parameter under ZeRO: for its use, and again for a backward that has saved it. */
static storage *regather(hp_ctx *c, unshard_hook *source) {
    const plan_parameter *self = (plan_parameter *)source;
    if (self->plan && self->plan->is_in_pass)
        return zero_unshard(c, self->plan->zero, self->index);
    ctx_set_error(c, HP_ERROR_STATE, "a sharded model's backward runs only in hp_trainer_step");
    return NULL;
}

/* The parameter as the model's code sees it, over `contents`. It has the parameter's own autograd
 * node, so that hooks and gradients go where they would without a plan. */
static tensor *make_stand_in(hp_ctx *c, const plan_parameter *self, storage *contents) {
    tensor *value = self->value;
    shape local = plan_parameter_unsharded_shape(self);
    tensor *stand_in = contents ? tensor_describe(c, value->dtype, &local) : NULL;
    if (!stand_in)
        return NULL;
    stand_in->shape = value->shape;
    stand_in->layout = self->unsharded_layout;
    stand_in->storage = object_retain(contents);
    stand_in->is_stand_in = true;
    stand_in->parameter_path = object_retain(value->parameter_path);
    stand_in->attributes = object_retain(value->attributes);
    edge to_leaf = value->requires_grad ? node_edge_to(c, value) : (edge){0};
    if (to_leaf.source) {
        to_leaf.source->output_specs[0].layout = self->unsharded_layout;
        node_give_history(stand_in, to_leaf);
    }
    return stand_in;
}

static tensor *make_meta_stand_in(hp_ctx *c, const plan_parameter *self) {
    storage *nothing = storage_create(c, 0, &meta_device);
    if (nothing) {
        nothing->serial = self->value->storage->serial;
        nothing->is_parameter = true;
    }
    tensor *stand_in = make_stand_in(c, self, nothing);
    object_release(c, nothing);
    return stand_in;
}

/* The unshard hook: what the model's code gets when it asks for a parameter. */
static tensor *unshard(hp_ctx *c, unshard_hook *source) {
    const plan_parameter *self = (plan_parameter *)source;
    const parallel_plan *plan = self->plan;
    if (!plan->is_in_pass)
        return object_retain(self->value);
    if (plan->pipeline && !pipeline_is_on_stage(plan->pipeline))
        return make_meta_stand_in(c, self);
    if (plan->pipeline && !pipeline_check_use(c, plan->pipeline, self))
        return NULL;
    if (!plan->zero)
        return make_stand_in(c, self, self->value->storage);
    if (c->mode.is_dry_run && parallel_keeps_unsharded(plan))
        return make_meta_stand_in(c, self);
    return make_stand_in(c, self, regather(c, source));
}

void pass_begin(hp_ctx *c, parallel_plan *self, int stage, bool is_backward) {
    if (self->is_in_pass)
        ctx_set_error(c, HP_ERROR_STATE, "a model cannot be trained or evaluated while it runs");
    if (!c->mode.is_dry_run)
        parallel_check_real(c, self);
    self->is_in_pass = true;
    c->mode.is_tensor_parallel = self->tensor_axes != 0;
    if (self->zero)
        zero_begin_pass(c, self->zero, stage, is_backward);
    if (self->pipeline)
        pipeline_begin_pass(c, self->pipeline, stage, is_backward);
}

void pass_end(hp_ctx *c, parallel_plan *self) {
    if (self->pipeline)
        pipeline_end_pass(c, self->pipeline);
    if (self->zero)
        zero_end_pass(c, self->zero);
    self->is_in_pass = false;
}

bool pass_finish_all(hp_ctx *c, parallel_plan *self) {
    if (self->pipeline) {
        p2p_wait(c, &self->pipeline->sends, INT64_MAX);
        p2p_wait(c, &self->pipeline->tied_sends, INT64_MAX);
    }
    if (self->zero)
        zero_finish_passes(c, self->zero);
    return ctx_ok(c);
}

/* The model's forward hook. A call outside the trainer becomes a pass of all stages, without
 * gradients. */
static void enter_model(hp_ctx *c, void *plan, hp_tensor *inputs, int64_t count) {
    (void)inputs;
    (void)count;
    parallel_plan *self = plan;
    c->mode.is_tensor_parallel = self->tensor_axes != 0;
    if (self->calls_open > 0) {
        self->calls_open++;
    } else if (!self->is_in_pass && (self->pipeline || self->zero)) {
        self->calls_open = 1;
        c->mode.grad_enabled = false;
        if (self->pipeline) /* an update would change only one stage's copy of a buffer */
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
        pipeline_broadcast_outputs(c, self->pipeline, outputs, count);
}

void pass_install_hooks(parallel_plan *self, hp_module *model) {
    if (self->pipeline || self->zero || self->tensor_axes)
        model->plan_hooks[FORWARD_HOOK_OF_MODEL] =
            (forward_hook){.enter = enter_model, .leave = leave_model, .owner = self};
    for (int64_t i = 0; (self->pipeline || self->zero) && i < self->parameter_count; i++) {
        plan_parameter *param = self->parameters[i];
        param->base.unshard = unshard;
        param->base.regather = regather;
        param->value->unshard_hook = &param->base;
    }
}
