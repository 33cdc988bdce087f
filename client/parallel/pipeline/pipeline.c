/* Runs a model as a pipeline: sends activations forward and gradients backward at the stage
 * boundaries, and sets the stages up. */
#include "parallel/pipeline/pipeline.h"

#include <inttypes.h>
#include <string.h>

#include "autograd/graph/node.h"
#include "parallel/pipeline/partition.h"
#include "parallel/zero/zero.h"
#include "tensor/copy.h"

enum { DEFAULT_STAGES_PER_WORKER = 2 };

/* ---- Running the model across stage boundaries ---- */

void boundary_tensors_release(hp_ctx *c, boundary_tensors *self) {
    while (self->count > 0)
        object_release(c, self->tensors[--self->count]);
}

bool pipeline_is_on_stage(const pipeline *self) {
    return self->wanted == ALL_STAGES ? self->current % self->workers == self->rank
                                      : self->current == self->wanted;
}

void pipeline_begin_pass(hp_ctx *c, pipeline *self, int stage, bool is_backward) {
    self->wanted = stage;
    self->current = is_backward ? stage : 0;
    c->tensor->is_off_stage = !pipeline_is_on_stage(self);
}

void pipeline_end_pass(hp_ctx *c, pipeline *self) {
    c->tensor->is_off_stage = false;
    self->micro_batch = NULL;
    p2p_wait(c, &self->sends, 0);
    p2p_wait(c, &self->tied_sends, 0);
}

bool pipeline_check_use(hp_ctx *c, const pipeline *self, const plan_parameter *param) {
    return (param->stages >> self->current & 1) ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "stage %d uses %s, which it does not hold, since it did not use it in the "
                    "plan's example; give an example that takes every branch",
                    self->current, plan_parameter_path(param));
}

/* The channel between the current stage and a neighbouring one, in the direction of a pass. */
static p2p_channel channel_to(const pipeline *self, int neighbour, bool is_backward) {
    int later = neighbour > self->current ? neighbour : self->current;
    return (p2p_channel){.group = self->groups[is_backward],
                         .peer = neighbour % self->workers,
                         .label = self->stages[later].first_block->path->text,
                         .round = self->micro_batch ? self->micro_batch->round : 0};
}

static bool check_has_data(hp_ctx *c, const pipeline *self, const tensor *result) {
    if (!tensor_is_meta(result) || c->mode.is_dry_run)
        return true;
    if (self->current == 0)
        return tensor_check_has_data(c, result);
    return CTX_FAIL(c, HP_ERROR_STATE,
                    "stage %d needs something from an earlier stage that is not among the inputs "
                    "of its first block, %s; pass it to the blocks as an input",
                    self->current, self->stages[self->current].first_block->path->text);
}

/* The tensor of an input that crosses the boundary. NULL for an input that is absent, or that each
 * stage has for itself: a buffer or a parameter. */
static tensor *boundary_input(hp_ctx *c, hp_tensor input) {
    tensor *t = input ? scope_resolve(c, input) : NULL;
    return t && !t->parameter_path ? t : NULL;
}

static void keep_for_backward(boundary_tensors *kept, int index, tensor *t) {
    kept->tensors[index] = t && t->requires_grad ? object_retain(t) : NULL;
    kept->count = index + 1;
}

static void send_inputs(hp_ctx *c, pipeline *self, const hp_tensor *inputs, int count) {
    p2p_channel channel = channel_to(self, self->current + 1, false);
    for (int i = 0; i < count && ctx_ok(c); i++) {
        tensor *t = boundary_input(c, inputs[i]);
        if (t && check_has_data(c, self, t))
            p2p_send(c, &self->sends, &channel, t);
        if (self->micro_batch)
            keep_for_backward(&self->micro_batch->sent, i, t);
    }
    if (self->wanted == ALL_STAGES && self->plan->zero)
        zero_end_pass(c, self->plan->zero); /* before this worker waits for another stage */
}

/* Gives a meta tensor received contents in place, so that the caller's handle to it has them too.
 * It becomes a leaf of the autograd graph. */
static void fill_in_place(hp_ctx *c, tensor *on_meta, const tensor *contents) {
    object_release(c, on_meta->storage);
    on_meta->storage = object_retain(contents->storage);
    on_meta->offset = 0;
    memcpy(on_meta->strides, contents->strides, sizeof on_meta->strides);
    if (on_meta->weak_reference)
        *on_meta->weak_reference = NULL;
    on_meta->weak_reference = NULL;
    object_release(c, on_meta->node);
    on_meta->node = NULL;
    on_meta->output = 0;
}

static bool is_repeated(hp_ctx *c, const hp_tensor *inputs, int index) {
    for (int i = 0; i < index; i++)
        if (boundary_input(c, inputs[i]) == boundary_input(c, inputs[index]))
            return true;
    return false;
}

/* Gives this stage's copy of a parameter to a stand-in that an earlier stage's code has made. It
 * keeps its history, so that all the parameter's gradients meet in one sum. */
static void fill_stand_in(hp_ctx *c, const pipeline *self, tensor *on_meta) {
    for (int64_t i = 0; i < self->plan->parameter_count; i++) {
        plan_parameter *param = self->plan->parameters[i];
        if (param->value->parameter_path != on_meta->parameter_path)
            continue;
        tensor *own = param->base.unshard(c, &param->base);
        if (!own)
            return;
        object_release(c, on_meta->storage);
        on_meta->storage = object_retain(own->storage);
        object_release(c, own);
    }
}

/* An input that depends on no weight is not on meta: this stage has computed it too, and keeps its
 * own. */
static void receive_inputs(hp_ctx *c, const pipeline *self, const hp_tensor *inputs, int count) {
    p2p_channel channel = channel_to(self, self->current - 1, false);
    for (int i = 0; i < count && ctx_ok(c); i++) {
        tensor *given = inputs[i] ? scope_resolve(c, inputs[i]) : NULL;
        if (given && given->is_stand_in && tensor_is_meta(given))
            fill_stand_in(c, self, given);
        tensor *t = boundary_input(c, inputs[i]);
        bool is_wanted = t && tensor_is_meta(t) && !is_repeated(c, inputs, i);
        const device *where = is_wanted ? parallel_device(c, self->plan) : &cpu_device;
        tensor *contents =
            t ? p2p_receive(c, &channel, t->dtype, &t->shape, t->layout, where) : NULL;
        bool is_filled = contents && is_wanted;
        if (is_filled)
            fill_in_place(c, t, contents);
        object_release(c, contents);
        if (self->micro_batch)
            keep_for_backward(&self->micro_batch->received, i, is_filled ? t : NULL);
    }
}

static bool check_boundary(hp_ctx *c, const pipeline *self, int stage) {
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

/* The forward hook of each later stage's first block. `owner` is the stage. */
static void enter_stage(hp_ctx *c, void *owner, hp_tensor *inputs, int64_t count) {
    const pipeline_stage *entered = owner;
    pipeline *self = entered->owner;
    int stage = (int)(entered - self->stages);
    if (!check_boundary(c, self, stage))
        return;
    if (pipeline_is_on_stage(self))
        send_inputs(c, self, inputs, (int)count);
    self->current = stage;
    c->tensor->is_off_stage = !pipeline_is_on_stage(self);
    if (pipeline_is_on_stage(self))
        receive_inputs(c, self, inputs, (int)count);
}

bool pipeline_check_end(hp_ctx *c, const pipeline *self, const tensor *result) {
    if (self->current + 1 < self->stage_count)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the model did not call %s, where stage %d begins; every micro-batch, even "
                        "an empty one, has to call all blocks",
                        self->stages[self->current + 1].first_block->path->text, self->current + 1);
    return !pipeline_is_on_stage(self) || check_has_data(c, self, result);
}

void pipeline_broadcast_outputs(hp_ctx *c, const pipeline *self, hp_tensor *outputs,
                                int64_t count) {
    hp_comm_options options = {sizeof options, .group = self->groups[false],
                               .label = "the model's output"};
    for (int64_t i = 0; i < count && !c->mode.is_dry_run; i++) {
        tensor *own = outputs[i] ? tensor_of(c, outputs[i]) : NULL;
        if (!own || !pipeline_check_end(c, self, own))
            continue;
        tensor *shared = pipeline_is_on_stage(self)
                             ? tensor_dense(c, own, own->dtype)
                             : tensor_create_laid_out(c, own->dtype, &own->shape, own->layout,
                                                      parallel_device(c, self->plan));
        if (shared)
            p2p_broadcast(c, shared, self->workers - 1, &options);
        outputs[i] = scope_adopt(c, shared);
    }
}

/* A bit mask of the gradients that exist goes first, since a parameter that no gradient reaches
 * must not be updated. */
void pipeline_send_gradients(hp_ctx *c, pipeline *self, const boundary_tensors *grads) {
    p2p_channel channel = channel_to(self, self->current - 1, true);
    tensor *present = tensor_create_zeros(c, HP_INT64, &(shape){0});
    for (int i = 0; present && i < grads->count; i++)
        *(int64_t *)tensor_host_data(c, present) |= (int64_t)(grads->tensors[i] != NULL) << i;
    if (present)
        p2p_send(c, &self->sends, &channel, present);
    object_release(c, present);
    for (int i = 0; i < grads->count; i++)
        if (grads->tensors[i])
            p2p_send(c, &self->sends, &channel, grads->tensors[i]);
}

void pipeline_receive_gradients(hp_ctx *c, const pipeline *self, boundary_tensors *grads) {
    p2p_channel channel = channel_to(self, self->current + 1, true);
    const boundary_tensors *sent = &self->micro_batch->sent;
    tensor *header = p2p_receive(c, &channel, HP_INT64, &(shape){0}, NULL, &cpu_device);
    int64_t present =
        header && !c->mode.is_dry_run ? *(const int64_t *)tensor_host_data(c, header) : -1;
    object_release(c, header);
    for (grads->count = 0; grads->count < sent->count; grads->count++) {
        const tensor *t = sent->tensors[grads->count];
        grads->tensors[grads->count] =
            t && (present >> grads->count & 1)
                ? p2p_receive(c, &channel, t->dtype, &t->shape, layout_of_gradient(c, t->layout),
                              tensor_device(t))
                : NULL;
    }
}

/* ---- Setting the pipeline up ---- */

static void finalize(hp_ctx *c, void *object_pointer) {
    pipeline *self = object_pointer;
    for (pipeline_stage *each = self->stages;
         each < self->stages + self->stage_count && each->first_block; each++) {
        each->first_block->plan_hooks[FORWARD_HOOK_OF_STAGE] = (forward_hook){0};
        object_release(c, each->first_block);
    }
}

/* Checks what the plan asks of the pipeline, and returns the count of stages; 0 after an error. */
static int count_stages(hp_ctx *c, int workers, const module_matches *blocks,
                        const hp_parallel_plan *asked) {
    bool interleaves = asked->schedule == HP_PIPELINE_INTERLEAVED;
    int64_t each = asked->stages_per_worker;
    if (each == 0)
        each = interleaves ? DEFAULT_STAGES_PER_WORKER : 1;
    if (asked->schedule < HP_PIPELINE_1F1B || asked->schedule > HP_PIPELINE_INTERLEAVED)
        return REJECT(c, "%" PRId64 " is not an hp_pipeline_schedule", asked->schedule);
    if (!asked->blocks || !asked->example)
        return REJECT(c, "a plan with pp=%d needs `blocks` and an `example`", workers);
    if (interleaves ? each < 2 : each != 1)
        return REJECT(c,
                      "an interleaved pipeline has several stages on a worker, and any other has "
                      "one, not %" PRId64,
                      each);
    if (each > LAYOUT_MAX_STAGES / workers)
        return REJECT(c, "pp=%d with %" PRId64 " stages on each is past the limit of %d stages",
                      workers, each, LAYOUT_MAX_STAGES);
    if (each * workers > (int64_t)blocks->count)
        return REJECT(c, "pp=%d makes %" PRId64 " stages, but the model has only %zu blocks (%s)",
                      workers, each * workers, blocks->count, asked->blocks);
    return (int)each * workers;
}

hp_group *pipeline_group(hp_ctx *c, const pipeline *self, uint64_t ranks, const char *name) {
    const hp_mesh *mesh = self->plan->mesh;
    int64_t members[LAYOUT_MAX_STAGES];
    int count = 0;
    for (int worker = 0; worker < self->workers; worker++) {
        int32_t coordinates[MESH_MAX_AXES];
        mesh_place_of(mesh, self->plan->pipeline_axes, worker, coordinates);
        if (ranks >> worker & 1)
            members[count++] = mesh_rank_at(mesh, coordinates);
    }
    if (mesh->whole->is_imagined)
        return NULL;
    return hp_job_group(c, members, count, phrase_format("%.160s %s", mesh->name.text, name).text);
}

void pipeline_find_groups(hp_ctx *c, pipeline *self) {
    self->groups[false] = pipeline_group(c, self, UINT64_MAX, "forward");
    self->groups[true] = pipeline_group(c, self, UINT64_MAX, "backward");
}

static void drop_other_stages_parameters(hp_ctx *c, const pipeline *self) {
    for (int64_t i = 0; i < self->plan->parameter_count && ctx_ok(c); i++) {
        const plan_parameter *param = self->plan->parameters[i];
        if (plan_parameter_holders(param) >> self->rank & 1)
            continue;
        module_move_value(c, param->value, &meta_device);
        param->value->is_on_other_stage = true;
    }
}

static void make_stages(hp_ctx *c, pipeline *self, const module_matches *blocks,
                        const hp_parallel_plan *asked) {
    int64_t firsts[LAYOUT_MAX_STAGES + 1];
    if (!partition_model(c, self->plan, asked, blocks, self->stage_count, firsts))
        return;
    firsts[self->stage_count] = (int64_t)blocks->count;
    for (int stage = 0; stage < self->stage_count; stage++) {
        pipeline_stage *made = &self->stages[stage];
        *made = (pipeline_stage){.owner = self,
                                 .first_block = blocks->modules[firsts[stage]],
                                 .block_count = firsts[stage + 1] - firsts[stage]};
        if (stage > 0)
            made->first_block->plan_hooks[FORWARD_HOOK_OF_STAGE] =
                (forward_hook){.enter = enter_stage, .owner = made};
        object_retain(made->first_block);
    }
}

pipeline *pipeline_create(hp_ctx *c, parallel_plan *plan, const module_matches *blocks,
                          const hp_parallel_plan *asked) {
    int workers = mesh_count(plan->mesh, plan->pipeline_axes);
    int stages = count_stages(c, workers, blocks, asked);
    pipeline *self = stages > 0 ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->plan = plan;
    self->schedule = (hp_pipeline_schedule)asked->schedule;
    self->workers = workers;
    self->rank = parallel_pipeline_rank(plan);
    self->stage_count = stages;
    make_stages(c, self, blocks, asked);
    drop_other_stages_parameters(c, self);
    pipeline_find_groups(c, self);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

phrase pipeline_describe(const pipeline *self) {
    static const char *const NAMES[] = {[HP_PIPELINE_1F1B] = "1F1B",
                                        [HP_PIPELINE_GPIPE] = "GPipe",
                                        [HP_PIPELINE_INTERLEAVED] = "interleaved 1F1B"};
    phrase text = phrase_format("%s over stages of ", NAMES[self->schedule]);
    for (int stage = 0; stage < self->stage_count; stage++)
        text_append(text.text, sizeof text.text, "%s%" PRId64, stage > 0 ? "+" : "",
                    self->stages[stage].block_count);
    text_append(text.text, sizeof text.text, " blocks");
    return text;
}
