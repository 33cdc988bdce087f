/* Estimates a worker's memory and traffic: by counting its state, and by a dry run of each of its
 * stages on meta. */
#include "train/planning/estimate.h"

#include <math.h>

#include "comm/job/job.h"
#include "device/gpu.h"
#include "parallel/pipeline/tied.h"
#include "parallel/zero/zero.h"
#include "runtime/arena_sketch.h"
#include "runtime/sized.h"
#include "tensor/compact.h"
#include "train/executor.h"
#include "train/trainer.h"

/* What the allocator does not see, as measured on x86-64: the libraries' code and data, the GEMM's
 * packed tiles, and the collectives' slots or chunks in flight. */
static const int64_t CODE_BYTES = 12 * MIB;
static const int64_t THREAD_BYTES = 3 * MIB;
static const int64_t CONNECTION_BYTES = 8 * MIB;

/* What a plan assumes of a GPU that is not there: an H100. */
static const gpu ASSUMED_GPU = {
    .properties = {.memory_bytes = (int64_t)80 << 30, .multiprocessors = 132},
    .memory = {.limit_bytes = (int64_t)80 << 30},
    .driver = &cuda_driver};

/* What one micro-batch costs a stage. */
typedef struct stage_costs {
    double kept;     /* the bytes that are saved from the forward until the backward */
    double peaks[2]; /* the most bytes during the forward, and during the backward */
    double gaps;     /* the bytes that the allocator touches beyond those peaks */
    double swapped;  /* the bytes that are offloaded from the forward until the backward */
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

/* Returns the action's peak of memory above `base`. */
static double dry_run_action(hp_ctx *c, executor *work, pipeline_action next, double base) {
    hp_ctx_reset_peak(c);
    executor_run_action(c, work, next);
    return (double)(c->memory.peak_bytes + c->memory.meta_peak_bytes) - base;
}

static stage_costs dry_run_stage(hp_ctx *c, executor *work, int stage) {
    pipeline_action forward = {.stage = (int16_t)stage};
    pipeline_action backward = {.stage = (int16_t)stage, .is_backward = true};
    stage_costs found;
    double base = bytes_in_use(c);
    double received = c->tensor->bytes_received;
    double swapped = (double)c->tensor->offloaded_bytes;
    arena_sketch sketch = {0};
    c->memory.sketch = &sketch;
    c->memory.sketches_begun++;
    found.peaks[false] = dry_run_action(c, work, forward, base);
    found.kept = bytes_in_use(c) - base;
    found.swapped = (double)c->tensor->offloaded_bytes - swapped;
    if (work->plan->zero)
        found.kept -= (double)zero_shards_transient_bytes(&work->plan->zero->shards);
    found.peaks[true] = dry_run_action(c, work, backward, base);
    found.gaps = (double)arena_sketch_waste(&sketch);
    c->memory.sketch = NULL;
    found.traffic = c->tensor->bytes_received - received;
    executor_clear(c, work);
    pass_finish_all(c, work->plan);
    return found;
}

static void dry_run_stages(hp_ctx *c, executor *work, stage_costs *costs) {
    pipeline_schedule_spec schedule = parallel_schedule_spec(work->plan);
    ctx_mode outer = c->mode;
    size_t earlier_peak = c->memory.peak_bytes;
    c->mode.is_dry_run = true;
    for (int stage = parallel_pipeline_rank(work->plan); stage < schedule.stages;
         stage += schedule.workers) {
        if (!parallel_keeps_unsharded(work->plan))
            dry_run_stage(c, work, stage); /* this teaches ZeRO what to prefetch */
        costs[stage] = dry_run_stage(c, work, stage);
    }
    c->mode = outer;
    if (earlier_peak > c->memory.peak_bytes)
        c->memory.peak_bytes = earlier_peak;
}

/* What a step's forwards and backwards cost a worker: the most bytes at once, and all traffic. */
typedef struct schedule_costs {
    double activations;
    double gaps;
    double swapped;
    double traffic;
} schedule_costs;

/* Goes through this worker's schedule with the cost of each action. */
static schedule_costs add_actions(hp_ctx *c, executor *work) {
    schedule_costs found = {0};
    stage_costs costs[LAYOUT_MAX_STAGES] = {0};
    pipeline_schedule order;
    if (executor_make_schedule(c, work, &order) && order.count > 0)
        dry_run_stages(c, work, costs);
    double kept = 0;
    double swapped = 0;
    for (int64_t i = 0; i < order.count && ctx_ok(c); i++) {
        pipeline_action next =
            pipeline_schedule_actions(&order, parallel_pipeline_rank(work->plan))[i];
        const stage_costs *each = &costs[next.stage];
        kept -= next.is_backward ? each->kept : 0;
        found.activations = fmax(found.activations, kept + each->peaks[next.is_backward]);
        kept += next.is_backward ? 0 : each->kept;
        swapped += next.is_backward ? -each->swapped : each->swapped;
        found.swapped = fmax(found.swapped, swapped);
        found.gaps = fmax(found.gaps, each->gaps);
        found.traffic += next.is_backward ? each->traffic : 0;
    }
    pipeline_schedule_destroy(c, &order);
    return found;
}

static double count_weights(hp_ctx *c, const parallel_plan *plan, hp_module *model) {
    double bytes = 0;
    for (int64_t i = 0; i < plan->parameter_count; i++) {
        const tensor *value = plan->parameters[i]->value;
        if (!value->is_on_other_stage && !tensor_is_compact(value))
            bytes += (double)(plan->zero ? zero_shards_resident_bytes(&plan->zero->shards, i)
                                         : tensor_local_bytes(value));
    }
    const parameter_list *buffers = module_list(c, model, ROLE_BUFFER);
    for (size_t i = 0; buffers && i < buffers->count; i++)
        bytes += (double)tensor_bytes(buffers->items[i].value);
    return bytes;
}

static double count_compact_weights(const parallel_plan *plan) {
    double bytes = 0;
    for (int64_t i = 0; i < plan->parameter_count; i++) {
        const tensor *value = plan->parameters[i]->value;
        if (!value->is_on_other_stage && tensor_is_compact(value))
            bytes += (double)value->storage->bytes;
    }
    return bytes;
}

/* The part of this worker's compact weights that its neighbours account for. They have one copy of
 * each part of the model at most, as those with the same part share it. */
static double share_of_neighbours(const hp_ctx *c, const parallel_plan *plan) {
    const job *joined = c->comm->job;
    int64_t here = 0;
    for (int64_t place = 0; joined && place < joined->size; place++)
        here += job_shares_cgroup(joined, place);
    here = min_i64(here, mesh_count(plan->mesh, mesh_all_axes(plan->mesh)));
    int64_t parts =
        mesh_count(plan->mesh, plan->pipeline_axes | plan->tensor_axes |
                                   (parallel_keeps_unsharded(plan) ? 0 : plan->sharding_axes));
    return here > parts ? 1 - (double)parts / (double)here : 0;
}

/* The bytes received for each byte of a bucket: the other groups' subtrees of this worker's slice,
 * and then the other slices. */
static double all_reduce_traffic(const parallel_plan *plan, const assignment *assigned) {
    int32_t groups = mesh_count(plan->mesh, assigned->all_reduce_axes);
    span subtrees[TREE_MAX_SUBTREES];
    int64_t of_others = -tree_split(assigned->range, assigned->micro_batches, subtrees);
    for (int32_t group = 0; group < groups; group++)
        of_others += tree_split(tree_share(assigned->micro_batches, groups, group),
                                assigned->micro_batches, subtrees);
    return (double)(of_others + groups - 1) / groups;
}

static double unsharded_bytes(const plan_parameter *param) {
    shape unsharded = plan_parameter_unsharded_shape(param);
    return (double)shape_count(&unsharded) * (double)dtype_size(param->value->dtype);
}

/* The bytes received for a parameter once a step: its total gradient from the first of the stages
 * that share it, and to all-gather it again under ZeRO 1 and 2. */
static double traffic_outside_passes(const parallel_plan *plan, const plan_parameter *param) {
    double own = (double)tensor_local_bytes(param->value);
    bool has_total = plan_parameter_first_holder(param) == parallel_pipeline_rank(plan);
    return (has_total ? 0 : own) +
           (parallel_keeps_unsharded(plan) ? unsharded_bytes(param) - own : 0);
}

/* The bytes of tied parameters' partial sums that wait for an earlier stage. */
static double count_passed_on(const gradients *summed) {
    double bytes = 0;
    for (int64_t entry = 0; entry < summed->count; entry++)
        if (summed->entries[entry].bucket_entry == PASSED_ON)
            bytes += unsharded_bytes(summed->entries[entry].param) *
                     (double)tied_most_waiting(summed->plan->pipeline, summed->assigned.rounds);
    return bytes;
}

/* How many tensors like a trained parameter the optimizer has for it. */
static int count_state(const hp_optimizer *optimizer) {
    return optimizer->rule->count_state(optimizer) + optimizer->keeps_best;
}

/* The bytes of this worker's snapshot for a checkpoint. The replicas of a tensor share the saving
 * of it. */
static double count_snapshot(hp_ctx *c, const parallel_plan *plan, const hp_training_plan *asked) {
    hp_checkpoints_options options;
    if (!asked->checkpoints ||
        !SIZED_READ(c, &options, asked->checkpoints, "hp_checkpoints_options"))
        return 0;
    int states = count_state(asked->optimizer);
    double bytes = 0;
    for (int64_t i = 0; i < plan->parameter_count; i++) {
        const tensor *value = plan->parameters[i]->value;
        int copies =
            value->requires_grad ? 1 + states : !options.skips_frozen && !tensor_is_compact(value);
        bytes += value->is_on_other_stage ? 0 : copies * (double)tensor_local_bytes(value);
    }
    return bytes / mesh_count(plan->mesh, plan->data_axes & ~plan->sharding_axes);
}

static int64_t to_bytes(hp_ctx *c, double bytes) {
    if (bytes >= 0x1p62)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the model is too large to count its bytes");
    return ctx_ok(c) ? (int64_t)bytes : 0;
}

/* ZeRO's staging buffers at their fullest: the input and output of a unit's all-gather, of the next
 * one's, and of a unit's reduce-scatter. */
static double count_zero_staging(const zero_shards *shards) {
    double largest = 0;
    for (int32_t i = 0; i < shards->unit_count; i++)
        largest = fmax(largest, (double)shards->units[i].bytes);
    return (parallel_shards_gradients(shards->plan) ? 3 : 2) * largest *
           (1 + 1.0 / shards->members);
}

/* Turns an estimate for the CPU into one for a GPU. `summed` is the bytes of a level of the
 * buckets, and `best` those of the best weights, which stay in host memory. */
static void move_to_gpu(hp_ctx *c, hp_memory_estimate *self, const executor *work,
                        const schedule_costs *costs, double summed, double best) {
    const parallel_plan *plan = work->plan;
    double staging = costs->swapped + best;
    if (work->assigned.all_reduce_axes)
        staging += summed * buckets_count_staged(&work->assigned);
    if (plan->zero)
        staging += count_zero_staging(&plan->zero->shards);
    self->optimizer -= to_bytes(c, best);
    self->device_total = self->weights + self->gradients + self->optimizer + self->activations;
    self->program -= to_bytes(c, costs->gaps);
    self->staging = to_bytes(c, staging);
    self->total = self->program + self->staging;
    self->shared = 0;
}

/* NULL if the plan is for the CPU. */
static const gpu *find_planned_gpu(hp_ctx *c, const parallel_plan *plan,
                                   const hp_training_plan *asked) {
    const gpu *own = parallel_device(c, plan)->gpu;
    return !own && asked->assumes_gpu ? &ASSUMED_GPU : own;
}

static hp_memory_estimate estimate_with(hp_ctx *c, executor *work, const hp_training_plan *asked) {
    const parallel_plan *plan = work->plan;
    const hp_optimizer *optimizer = asked->optimizer;
    const gpu *planned = find_planned_gpu(c, plan, asked);
    c->devices->planned_gpu = planned;
    schedule_costs costs = add_actions(c, work);
    c->devices->planned_gpu = NULL;
    double activations = costs.activations + count_passed_on(work->gradients);
    double traffic = costs.traffic;
    double summed = 0;
    double trained = 0;
    for (int64_t entry = 0; entry < work->gradients->count; entry++)
        summed += (double)gradients_entry_bytes(work->gradients, entry);
    for (int64_t slot = 0; slot < optimizer->slot_count; slot++) {
        const tensor *value = optimizer->slots[slot].parameter.value;
        if (value->is_on_other_stage)
            continue;
        trained += (double)tensor_local_bytes(value);
        traffic += traffic_outside_passes(plan, parallel_find_parameter(plan, value, slot));
    }
    bool has_peers = mesh_count(plan->mesh, mesh_all_axes(plan->mesh)) > 1;
    hp_memory_estimate result = {
        .program = CODE_BYTES + c->pool.threads * THREAD_BYTES +
                   (has_peers ? CONNECTION_BYTES : 0) + to_bytes(c, costs.gaps),
        .micro_batches = assignment_own_count(&work->assigned),
        .gradient_buffers = buckets_count_levels(&work->assigned),
    };
    double compact = count_compact_weights(plan);
    result.weights = to_bytes(c, count_weights(c, plan, optimizer->model) + compact);
    result.base_weights = to_bytes(c, compact);
    result.shared = to_bytes(c, compact * share_of_neighbours(c, plan));
    result.gradients = to_bytes(c, summed * (double)result.gradient_buffers);
    result.optimizer = to_bytes(c, trained * count_state(optimizer));
    result.activations = to_bytes(c, activations);
    result.traffic = to_bytes(c, traffic + summed * all_reduce_traffic(plan, &work->assigned));
    result.total = to_bytes(c, (double)result.weights + (double)result.gradients +
                                   (double)result.optimizer + activations + (double)result.program);
    if (ctx_ok(c) && planned)
        move_to_gpu(c, &result, work, &costs, summed, optimizer->keeps_best ? trained : 0);
    return result;
}

/* The estimate is all zeros after an error. */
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
        result = estimate_with(c, &work, asked);
    result.snapshot = to_bytes(c, count_snapshot(c, work.plan, asked));
    result.total += result.snapshot;
    object_release(c, work.gradients);
    object_release(c, work.plan);
    return result;
}

int64_t estimate_activations(hp_ctx *c, const hp_training_plan *plan) {
    int64_t bytes = estimate(c, plan).activations;
    const parallel_plan *applied = plan->optimizer->model->parallel;
    hp_group *tensor_group = applied && !job_is_outside(c)
                                 ? mesh_peers(c, applied->mesh, applied->tensor_axes, "planning")
                                 : NULL;
    if (tensor_group)
        hp_comm_all_reduce(c, &bytes, &bytes, 1, HP_INT64, HP_COMM_MAX,
                           &(hp_comm_options){sizeof(hp_comm_options), .group = tensor_group,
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

/* The public name of a dry run, which covers the code off a pipeline's stage too. */
bool hp_ctx_is_rehearsing(const hp_ctx *c) {
    return c && (c->mode.is_dry_run || c->tensor->is_off_stage);
}
