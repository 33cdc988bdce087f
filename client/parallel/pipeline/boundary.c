/* What happens at a pipeline's cuts while a model runs. */
#include <string.h>

#include "autograd/graph/node.h"
#include "parallel/pipeline/pipeline.h"
#include "parallel/zero/zero.h"

void crossing_release(hp_ctx *c, crossing *self) {
    while (self->count > 0)
        object_release(c, self->tensors[--self->count]);
}

bool pipeline_is_on_stage(const pipeline *self) {
    return self->wanted == ALL_STAGES ? self->current % self->workers == self->own
                                      : self->current == self->wanted;
}

void pipeline_begin_pass(hp_ctx *c, pipeline *self, int stage, bool is_backward) {
    self->wanted = stage;
    self->current = is_backward ? stage : 0;
    c->tensor->is_off_stage = !pipeline_is_on_stage(self);
}

void pipeline_end_pass(hp_ctx *c, pipeline *self) {
    c->tensor->is_off_stage = false;
    self->flight = NULL;
    handoff_await(c, &self->mail, 0);
}

bool pipeline_check_use(hp_ctx *c, const pipeline *self, const plan_parameter *held) {
    return (held->stages >> self->current & 1) ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "stage %d uses %s, which it does not hold, since it did not use it in the "
                    "plan's example; give an example that takes every branch",
                    self->current, plan_parameter_path(held));
}

/* Between the current stage and its neighbour, in the direction of a pass. */
static handoff describe_way(const pipeline *self, int neighbour, bool is_backward) {
    int later = neighbour > self->current ? neighbour : self->current;
    return (handoff){.group = self->groups[is_backward],
                     .peer = neighbour % self->workers,
                     .label = self->cuts[later].block->path->text,
                     .round = self->flight ? self->flight->round : 0};
}

static bool check_has_data(hp_ctx *c, const pipeline *self, const tensor *result) {
    if (!tensor_is_meta(result) || c->mode.is_dry_run)
        return true;
    if (self->current == 0)
        return tensor_check_has_data(c, result);
    return CTX_FAIL(c, HP_ERROR_STATE,
                    "stage %d needs something from an earlier stage that is not among the inputs "
                    "of its first block, %s; pass it to the blocks as an input",
                    self->current, self->cuts[self->current].block->path->text);
}

/* NULL for an input that is absent, or that each stage has for itself: a buffer, or a parameter's
 * handle from outside the pass. */
static tensor *crossing_input(hp_ctx *c, hp_tensor input) {
    tensor *t = input ? scope_resolve(c, input) : NULL;
    return t && (!t->parameter_path || t->is_stand_in) ? t : NULL;
}

static void keep_for_backward(crossing *kept, int index, tensor *t) {
    kept->tensors[index] = t && t->requires_grad ? object_retain(t) : NULL;
    kept->count = index + 1;
}

static void send_inputs(hp_ctx *c, pipeline *self, const hp_tensor *inputs, int count) {
    handoff way = describe_way(self, self->current + 1, false);
    for (int i = 0; i < count && ctx_ok(c); i++) {
        tensor *t = crossing_input(c, inputs[i]);
        if (t && check_has_data(c, self, t))
            handoff_send(c, &self->mail, &way, t);
        if (self->flight)
            keep_for_backward(&self->flight->sent, i, t);
    }
    if (self->wanted == ALL_STAGES && self->plan->shards)
        shards_end_pass(c, self->plan->shards); /* before it waits for another stage */
}

/* In place, so that the caller's handle to it has the data too. It becomes a leaf. */
static void fill(hp_ctx *c, tensor *hollow, const tensor *contents) {
    object_release(c, hollow->storage);
    hollow->storage = object_retain(contents->storage);
    hollow->offset = 0;
    memcpy(hollow->strides, contents->strides, sizeof hollow->strides);
    if (hollow->weak_reference)
        *hollow->weak_reference = NULL;
    hollow->weak_reference = NULL;
    object_release(c, hollow->node);
    hollow->node = NULL;
    hollow->output = 0;
}

static bool came_earlier(hp_ctx *c, const hp_tensor *inputs, int index) {
    for (int i = 0; i < index; i++)
        if (crossing_input(c, inputs[i]) == crossing_input(c, inputs[index]))
            return true;
    return false;
}

/* What depends on no weight this stage has computed too, and keeps. */
static void receive_inputs(hp_ctx *c, const pipeline *self, const hp_tensor *inputs, int count) {
    handoff way = describe_way(self, self->current - 1, false);
    for (int i = 0; i < count && ctx_ok(c); i++) {
        tensor *t = crossing_input(c, inputs[i]);
        tensor *contents = t ? handoff_receive(c, &way, t->dtype, &t->shape, t->layout) : NULL;
        bool is_filled = contents && tensor_is_meta(t) && !came_earlier(c, inputs, i);
        if (is_filled)
            fill(c, t, contents);
        object_release(c, contents);
        if (self->flight)
            keep_for_backward(&self->flight->received, i, is_filled ? t : NULL);
    }
}

static bool check_crossing(hp_ctx *c, const pipeline *self, int stage) {
    if (!self->plan->is_in_pass)
        return CTX_FAIL(c, HP_ERROR_STATE, "a model in stages can be called only as a whole");
    if (c->mode.region)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "stage %d begins here, inside something that is recomputed; wrap each "
                        "block with hp_recompute_wrap instead",
                        stage);
    return stage == self->current + 1 ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "stage %d begins here, but the model is in stage %d; it has to call its blocks "
                    "once each, in the order of the plan's example",
                    stage, self->current);
}

void pipeline_cross(hp_ctx *c, void *at, hp_tensor *inputs, int64_t count) {
    pipeline *self = ((cut *)at)->home;
    int stage = (int)((cut *)at - self->cuts);
    if (!check_crossing(c, self, stage))
        return;
    if (pipeline_is_on_stage(self))
        send_inputs(c, self, inputs, (int)count);
    self->current = stage;
    c->tensor->is_off_stage = !pipeline_is_on_stage(self);
    if (pipeline_is_on_stage(self))
        receive_inputs(c, self, inputs, (int)count);
}

bool pipeline_check_end(hp_ctx *c, const pipeline *self, const tensor *result) {
    if (self->current + 1 < self->stages)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the model did not call %s, where stage %d begins; every micro-batch, even "
                        "an empty one, has to call all blocks",
                        self->cuts[self->current + 1].block->path->text, self->current + 1);
    return !pipeline_is_on_stage(self) || check_has_data(c, self, result);
}

void pipeline_share_outputs(hp_ctx *c, const pipeline *self, hp_tensor *outputs, int64_t count) {
    hp_comm_options options = {sizeof options, .group = self->groups[false],
                               .label = "the model's output"};
    for (int64_t i = 0; i < count && !c->mode.is_dry_run; i++) {
        tensor *own = outputs[i] ? tensor_of(c, outputs[i]) : NULL;
        if (!own || !pipeline_check_end(c, self, own))
            continue;
        tensor *shared =
            pipeline_is_on_stage(self)
                ? tensor_dense(c, own, own->dtype)
                : tensor_create_laid_out(c, own->dtype, &own->shape, own->layout, &cpu_device);
        if (shared)
            hp_comm_broadcast(c, tensor_host_data(c, shared), tensor_local_count(shared),
                              shared->dtype, self->workers - 1, &options);
        outputs[i] = scope_adopt(c, shared);
    }
}

/* A set of the gradients that there are goes before them, as a parameter that none reaches must not
 * be updated. */
void pipeline_send_gradients(hp_ctx *c, pipeline *self, const crossing *grads) {
    handoff way = describe_way(self, self->current - 1, true);
    tensor *present = tensor_create_zeros(c, HP_INT64, &(shape){0});
    for (int i = 0; present && i < grads->count; i++)
        *(int64_t *)tensor_host_data(c, present) |= (int64_t)(grads->tensors[i] != NULL) << i;
    if (present)
        handoff_send(c, &self->mail, &way, present);
    object_release(c, present);
    for (int i = 0; i < grads->count; i++)
        if (grads->tensors[i])
            handoff_send(c, &self->mail, &way, grads->tensors[i]);
}

void pipeline_receive_gradients(hp_ctx *c, const pipeline *self, crossing *grads) {
    handoff way = describe_way(self, self->current + 1, true);
    const crossing *sent = &self->flight->sent;
    tensor *header = handoff_receive(c, &way, HP_INT64, &(shape){0}, NULL);
    int64_t present =
        header && !c->mode.is_dry_run ? *(const int64_t *)tensor_host_data(c, header) : -1;
    object_release(c, header);
    for (grads->count = 0; grads->count < sent->count; grads->count++) {
        const tensor *t = sent->tensors[grads->count];
        grads->tensors[grads->count] =
            t && (present >> grads->count & 1)
                ? handoff_receive(c, &way, t->dtype, &t->shape, layout_of_gradient(c, t->layout))
                : NULL;
    }
}
