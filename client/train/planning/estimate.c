/* Estimates a worker's memory and traffic by counting, and by running each of its stages for shapes
 * alone. */
#include "train/planning/estimate.h"

#include "comm/job/job.h"
#include <math.h>

#include "parallel/zero/zero.h"
#include "runtime/sized.h"
#include "train/trainer.h"

/* What the allocator does not see, as measured on x86-64: the libraries' code and data, OpenBLAS's
 * packed tiles, and the collectives' slots or chunks in flight. */
static const int64_t CODE_BYTES = 12 * MIB;
static const int64_t THREAD_BYTES = 3 * MIB;
static const int64_t CONNECTION_BYTES = 8 * MIB;

/* What one micro-batch costs a stage. */
typedef struct stage_costs {
    double kept;     /* from the forward to the backward */
    double peaks[2]; /* in each of those */
    double traffic;
} stage_costs;

bool estimate_read_plan(hp_ctx *c, const hp_training_plan *given, hp_training_plan *plan) {
    if (!SIZED_READ(c, plan, given, "hp_training_plan") ||
        !ctx_require(c, plan->optimizer, "the plan's optimizer"))
        return false;
    if (!plan->loss)
        return REJECT(c, "the loss function is NULL");
    return trainer_read_micro_batches(c, &plan->micro_batches);
}

static double bytes_in_use(const hp_ctx *c) {
    return (double)(c->memory.bytes + c->memory.meta_bytes);
}

/* Gives its peak above `base`. */
static double rehearse_action(hp_ctx *c, executor *work, action next, double base) {
    hp_ctx_reset_peak(c);
    executor_act(c, work, next);
    return (double)(c->memory.peak_bytes + c->memory.meta_peak_bytes) - base;
}

static stage_costs rehearse_stage(hp_ctx *c, executor *work, int stage) {
    stage_costs found;
    double base = bytes_in_use(c);
    double received = c->tensor->bytes_received;
    found.peaks[false] =
        rehearse_action(c, work, (action){.round = 0, .stage = (int16_t)stage}, base);
    found.kept = bytes_in_use(c) - base;
    if (work->plan->shards)
        found.kept -= (double)shards_count_gathered(work->plan->shards);
    found.peaks[true] = rehearse_action(
        c, work, (action){.round = 0, .stage = (int16_t)stage, .is_backward = true}, base);
    found.traffic = c->tensor->bytes_received - received;
    executor_clear(c, work);
    pass_finish_all(c, work->plan);
    return found;
}

static void rehearse_stages(hp_ctx *c, executor *work, stage_costs *costs) {
    pipeline_schedule_spec form = parallel_schedule_spec(work->plan);
    ctx_mode outer = c->mode;
    size_t earlier_peak = c->memory.peak_bytes;
    c->mode.is_dry_run = true;
    for (int stage = parallel_own_place(work->plan); stage < form.stages; stage += form.workers) {
        if (!shards_stay_gathered(work->plan))
            rehearse_stage(c, work, stage); /* which teaches it what to gather ahead */
        costs[stage] = rehearse_stage(c, work, stage);
    }
    c->mode = outer;
    if (earlier_peak > c->memory.peak_bytes)
        c->memory.peak_bytes = earlier_peak;
}

/* Walks through this worker's actions with what each costs. */
static void add_actions(hp_ctx *c, executor *work, double *activations, double *traffic) {
    stage_costs costs[LAYOUT_MAX_STAGES] = {0};
    pipeline_schedule order;
    if (executor_make_schedule(c, work, &order) && order.count > 0)
        rehearse_stages(c, work, costs);
    double kept = 0;
    for (int64_t i = 0; i < order.count && ctx_ok(c); i++) {
        action next = pipeline_schedule_actions(&order, parallel_own_place(work->plan))[i];
        const stage_costs *each = &costs[next.stage];
        kept -= next.is_backward ? each->kept : 0;
        *activations = fmax(*activations, kept + each->peaks[next.is_backward]);
        kept += next.is_backward ? 0 : each->kept;
        *traffic += next.is_backward ? each->traffic : 0;
    }
    pipeline_schedule_destroy(c, &order);
}

static double count_weights(hp_ctx *c, const parallel_plan *plan, hp_module *model) {
    double bytes = 0;
    for (int64_t i = 0; i < plan->count; i++) {
        const tensor *value = plan->holdings[i]->value;
        if (!value->is_on_other_stage)
            bytes += (double)(plan->shards ? shards_resting_bytes(plan->shards, i)
                                           : tensor_local_bytes(value));
    }
    const parameter_list *buffers = module_list(c, model, ROLE_BUFFER);
    for (size_t i = 0; buffers && i < buffers->count; i++)
        bytes += (double)tensor_bytes(buffers->items[i].value);
    return bytes;
}

/* For each byte of a bucket: the others' subtrees of one slice, and then the other slices. */
static double summing_traffic(const parallel_plan *plan, const assignment *assigned) {
    int32_t teams = mesh_count(plan->mesh, assigned->teams);
    span subtrees[TREE_MAX_SUBTREES];
    int64_t of_others = -tree_split(assigned->share, assigned->micro_batches, subtrees);
    for (int32_t team = 0; team < teams; team++)
        of_others += tree_split(tree_share(assigned->micro_batches, teams, team),
                                assigned->micro_batches, subtrees);
    return (double)(of_others + teams - 1) / teams;
}

/* Outside the passes: summing over the stages that share it, and renewing a gathered copy. */
static double resting_traffic(const parallel_plan *plan, const plan_parameter *held) {
    double own = (double)tensor_local_bytes(held->value);
    double holders = plan->pipeline
                         ? __builtin_popcountll(pipeline_workers_of(plan->pipeline, held->stages))
                         : 1;
    shape gathered = plan_parameter_working_shape(held);
    double whole = (double)shape_count(&gathered) * (double)dtype_size(held->value->dtype);
    return 2 * own * (holders - 1) / holders + (shards_stay_gathered(plan) ? whole - own : 0);
}

/* The replicas of a tensor share the saving of it. */
static double count_snapshot(hp_ctx *c, const parallel_plan *plan, const hp_training_plan *asked) {
    hp_checkpoints_options options;
    if (!asked->checkpoints ||
        !SIZED_READ(c, &options, asked->checkpoints, "hp_checkpoints_options"))
        return 0;
    int states = asked->optimizer->rule->count_state(asked->optimizer);
    double bytes = 0;
    for (int64_t i = 0; i < plan->count; i++) {
        const tensor *value = plan->holdings[i]->value;
        int copies = value->requires_grad ? 1 + states : !options.skips_frozen;
        bytes += value->is_on_other_stage ? 0 : copies * (double)tensor_local_bytes(value);
    }
    return bytes / mesh_count(plan->mesh, plan->data_axes & ~plan->sharding_axes);
}

static int64_t to_bytes(hp_ctx *c, double bytes) {
    if (bytes >= 0x1p62)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the model is too large to count its bytes");
    return ctx_ok(c) ? (int64_t)bytes : 0;
}

static hp_memory_estimate estimate_with(hp_ctx *c, executor *work, const hp_optimizer *optimizer) {
    const parallel_plan *plan = work->plan;
    double activations = 0;
    double traffic = 0;
    double summed = 0;
    double trained = 0;
    add_actions(c, work, &activations, &traffic);
    for (int64_t entry = 0; entry < work->gradients->count; entry++)
        summed += (double)gradients_entry_bytes(work->gradients, entry);
    for (int64_t slot = 0; slot < optimizer->slot_count; slot++) {
        const tensor *value = optimizer->slots[slot].parameter.value;
        if (value->is_on_other_stage)
            continue;
        trained += (double)tensor_local_bytes(value);
        traffic += resting_traffic(plan, parallel_find(plan, value, slot));
    }
    bool has_peers = mesh_count(plan->mesh, mesh_all_axes(plan->mesh)) > 1;
    hp_memory_estimate result = {
        .program = CODE_BYTES + c->pool.threads * THREAD_BYTES + (has_peers ? CONNECTION_BYTES : 0),
        .micro_batches = deal_count_own(&work->assigned),
        .gradient_buffers = buckets_count_levels(&work->assigned),
    };
    result.weights = to_bytes(c, count_weights(c, plan, optimizer->model));
    result.gradients = to_bytes(c, summed * (double)result.gradient_buffers);
    result.optimizer = to_bytes(c, trained * optimizer->rule->count_state(optimizer));
    result.activations = to_bytes(c, activations);
    result.traffic = to_bytes(c, traffic + summed * summing_traffic(plan, &work->assigned));
    result.total = to_bytes(c, (double)result.weights + (double)result.gradients +
                                   (double)result.optimizer + activations + (double)result.program);
    return result;
}

/* All zeros after an error. */
static hp_memory_estimate estimate(hp_ctx *c, const hp_training_plan *asked) {
    executor work = {.plan = parallel_of(c, asked->optimizer->model),
                     .loss = asked->loss,
                     .payload = asked->payload};
    hp_memory_estimate result = {0};
    if (!work.plan)
        return result;
    work.assigned = assignment_of(work.plan, asked->micro_batches);
    work.gradients = gradients_create(c, work.plan, asked->optimizer, &work.assigned);
    if (work.gradients)
        result = estimate_with(c, &work, asked->optimizer);
    result.snapshot = to_bytes(c, count_snapshot(c, work.plan, asked));
    result.total += result.snapshot;
    object_release(c, work.gradients);
    object_release(c, work.plan);
    return result;
}

int64_t estimate_activations(hp_ctx *c, const hp_training_plan *plan) {
    int64_t bytes = estimate(c, plan).activations;
    const parallel_plan *applied = plan->optimizer->model->parallel;
    hp_group *alike = applied && !job_is_outside(c)
                          ? mesh_peers(c, applied->mesh, applied->tensor_axes, "planning")
                          : NULL;
    if (alike)
        hp_comm_all_reduce(c, &bytes, &bytes, 1, HP_INT64, HP_COMM_MAX,
                           &(hp_comm_options){sizeof(hp_comm_options), .group = alike,
                                              .label = "the activations"});
    return ctx_ok(c) ? bytes : 0;
}

hp_status hp_training_estimate_memory(hp_ctx *c, const hp_training_plan *given,
                                      hp_memory_estimate *out) {
    hp_training_plan plan;
    if (!estimate_read_plan(c, given, &plan) || !ctx_require(c, out, "the estimate to fill"))
        return hp_check(c);
    hp_memory_estimate result = estimate(c, &plan);
    SIZED_WRITE(c, out, &result, "hp_memory_estimate");
    return c->status;
}

bool hp_ctx_is_rehearsing(const hp_ctx *c) {
    return c && (c->mode.is_dry_run || c->tensor->is_off_stage);
}
