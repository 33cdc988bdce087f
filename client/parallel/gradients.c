/* Routes each gradient to data parallelism's buckets, under ZeRO 2 and 3 by way of a
 * reduce-scatter, and computes the gradient norm. */
#include "parallel/gradients.h"

#include <math.h>
#include <string.h>

#include "autograd/graph/node.h"
#include "hp/job.h"
#include "kernels/math/squares.h"
#include "optim/square_sum.h"
#include "parallel/parallel.h"
#include "parallel/pipeline/tied.h"
#include "parallel/zero/zero.h"
#include "tensor/copy.h"

static void release_totals(hp_ctx *c, const gradients *self) {
    for (int64_t slot = 0; self->totals && slot < self->slot_count; slot++) {
        object_release(c, self->totals[slot]);
        self->totals[slot] = NULL;
    }
}

static void finalize(hp_ctx *c, void *object_pointer) {
    gradients *self = object_pointer;
    release_totals(c, self);
    memory_free(c, self->totals);
    memory_free(c, self->is_used);
    memory_free(c, self->entries);
    object_release(c, self->buckets);
    object_release(c, self->tied);
    object_release(c, self->plan);
}

static plan_parameter *parameter_of_slot(const gradients *self, int64_t slot) {
    return parallel_find_parameter(self->plan, self->optimizer->slots[slot].parameter.value, slot);
}

static void add_entries(hp_ctx *c, gradients *self, int stage, size_t *capacity) {
    self->of_stage[stage].first = self->count;
    for (int64_t slot = 0; slot < self->slot_count; slot++) {
        plan_parameter *param = parameter_of_slot(self, slot);
        if (!(param->stages >> stage & 1))
            continue;
        gradient_entry *entries =
            memory_make_room(c, self->entries, (size_t)self->count, capacity, sizeof *entries);
        if (!entries)
            return;
        self->entries = entries;
        entries[self->count++] = (gradient_entry){
            .param = param,
            .slot = slot,
            .bucket_entry = tied_ends_on(param, stage) ? self->bucket_entry_count++ : PASSED_ON};
        self->of_stage[stage].count++;
    }
}

gradients *gradients_create(hp_ctx *c, parallel_plan *plan, const hp_optimizer *optimizer,
                            const assignment *assigned) {
    gradients *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return NULL;
    self->plan = object_retain(plan);
    self->optimizer = optimizer;
    self->slot_count = optimizer->slot_count;
    self->assigned = *assigned;
    self->is_used = memory_array(c, (size_t)self->slot_count, sizeof *self->is_used);
    self->totals = memory_array(c, (size_t)self->slot_count, sizeof(tensor *));
    self->tied = plan->pipeline ? tied_create(c, plan->pipeline) : NULL;
    pipeline_schedule_spec schedule = parallel_schedule_spec(plan);
    size_t capacity = 0;
    for (int stage = parallel_pipeline_rank(plan); stage < schedule.stages;
         stage += schedule.workers)
        add_entries(c, self, stage, &capacity);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

/* The dtype and shape in which a gradient is summed: the shard's from ZeRO 2 on, and otherwise the
 * unsharded parameter's. */
static spec summed_spec(const gradients *self, const plan_parameter *param) {
    return (spec){.dtype = param->value->dtype,
                  .shape = parallel_shards_gradients(self->plan)
                               ? tensor_local(param->value).shape
                               : plan_parameter_unsharded_shape(param)};
}

int64_t gradients_entry_bytes(const gradients *self, int64_t entry) {
    if (self->entries[entry].bucket_entry == PASSED_ON)
        return 0;
    spec summed = summed_spec(self, self->entries[entry].param);
    return shape_count(&summed.shape) * (int64_t)dtype_size(summed.dtype);
}

static bool check_devices(hp_ctx *c, const gradients *self) {
    for (const gradient_entry *each = self->entries; each < self->entries + self->count; each++)
        if (tensor_device(each->param->value) != self->device)
            return CTX_FAIL(c, HP_ERROR_STATE,
                            "%s is on %s, but the trainer's gradients are on %s; move the whole "
                            "model to one device before the trainer is made",
                            plan_parameter_path(each->param),
                            tensor_device(each->param->value)->name, self->device->name);
    return ctx_ok(c);
}

bool gradients_allocate(hp_ctx *c, gradients *self) {
    self->device = self->count > 0 ? tensor_device(self->entries[0].param->value) : &cpu_device;
    if (!check_devices(c, self))
        return false;
    bucket_entry *list = memory_array(c, (size_t)self->bucket_entry_count, sizeof *list);
    for (int64_t i = 0; list && i < self->count; i++) {
        const gradient_entry *each = &self->entries[i];
        if (each->bucket_entry != PASSED_ON)
            list[each->bucket_entry] = (bucket_entry){.name = plan_parameter_path(each->param),
                                                      .spec = summed_spec(self, each->param)};
    }
    hp_group *group = mesh_peers(c, self->plan->mesh, self->assigned.all_reduce_axes, "gradients");
    self->buckets =
        buckets_create(c, list, self->bucket_entry_count, &self->assigned, group, self->device);
    if (self->buckets && group &&
        mesh_count(self->plan->mesh, self->assigned.all_reduce_axes) == hp_job_size(c))
        buckets_keep_summary(c, self->buckets);
    memory_free(c, list);
    return ctx_ok(c);
}

static void check_no_hook_on_tied(hp_ctx *c, const plan_parameter *param) {
    const node *accumulator = param->value->node;
    if (accumulator && accumulator->outputs[0].hooks && __builtin_popcountll(param->stages) > 1)
        ctx_set_error(c, HP_ERROR_STATE,
                      "%s cannot have a hook, as several stages use it and each would see only its "
                      "own part of the gradient",
                      plan_parameter_path(param));
}

void gradients_begin_step(hp_ctx *c, gradients *self) {
    for (int64_t entry = 0; entry < self->count; entry++)
        check_no_hook_on_tied(c, self->entries[entry].param);
    check_devices(c, self);
    release_totals(c, self);
    memset(self->is_used, 0, (size_t)self->slot_count * sizeof *self->is_used);
    buckets_begin_step(self->buckets);
    if (self->tied)
        tied_clear(c, self->tied);
}

/* Whether the round has partial sums to pass between stages. All of them are idle together. */
static bool passes_sums(const gradients *self) {
    return self->tied && assignment_own_micro_batch(&self->assigned, self->round) >= 0;
}

void gradients_begin_round(hp_ctx *c, gradients *self, int stage, int64_t round) {
    self->stage = stage;
    self->round = round;
    zero_state *zero = parallel_shards_gradients(self->plan) ? self->plan->zero : NULL;
    if (zero)
        zero_transfers_begin_round(&zero->transfers, &self->assigned, round, self->buckets);
    span own = self->of_stage[stage];
    for (int64_t entry = own.first; entry < own.first + own.count; entry++) {
        gradient_entry *each = &self->entries[entry];
        each->has_term = false;
        if (zero && each->bucket_entry != PASSED_ON)
            zero_negotiation_expect_gradient(&zero->negotiation, each->param->index,
                                             each->bucket_entry);
    }
    if (passes_sums(self))
        tied_begin_backward(c, self->tied, stage, round);
}

static gradient_entry *entry_of_round(const gradients *self, int64_t index) {
    return &self->entries[self->of_stage[self->stage].first + index];
}

/* In a dry run, this stands for a view of the buckets. It has no bytes, as planning counts the
 * buckets separately. */
static tensor *create_dry_run_buffer(hp_ctx *c, spec summed) {
    tensor *buffer = tensor_describe(c, summed.dtype, &summed.shape);
    if (buffer)
        buffer->storage = storage_create(c, 0, &meta_device);
    if (!buffer || buffer->storage)
        return buffer;
    object_release(c, buffer);
    return NULL;
}

tensor *gradients_find_buffer(hp_ctx *c, const gradients *self, int64_t index) {
    const gradient_entry *wanted = entry_of_round(self, index);
    span term = assignment_round(&self->assigned, self->round);
    if (parallel_shards_gradients(self->plan) || term.count == 0 ||
        wanted->bucket_entry == PASSED_ON)
        return NULL;
    if (self->buckets)
        return object_retain(buckets_view_for(self->buckets, wanted->bucket_entry, term));
    /* Only a step's first round gets a buffer, and a dry run's one round stands for all. */
    return self->assigned.rounds == 1 ? create_dry_run_buffer(c, summed_spec(self, wanted->param))
                                      : NULL;
}

tensor *gradients_take_partial_sum(hp_ctx *c, const gradients *self, int64_t index) {
    return self->tied ? tied_take_partial_sum(c, self->tied, entry_of_round(self, index)->param)
                      : NULL;
}

/* Where this stage has added nothing, the gradient is the later stages' partial sum. */
void gradients_take(hp_ctx *c, gradients *self, int64_t index, tensor *grad) {
    gradient_entry *taken = entry_of_round(self, index);
    tensor *dense = grad ? tensor_dense(c, grad, taken->param->value->dtype)
                         : gradients_take_partial_sum(c, self, index);
    span term = assignment_round(&self->assigned, self->round);
    taken->has_term = true;
    self->is_used[taken->slot] = self->is_used[taken->slot] || dense;
    if (taken->bucket_entry == PASSED_ON)
        tied_pass_on(self->tied, taken->param, dense);
    else if (parallel_shards_gradients(self->plan))
        zero_negotiation_submit_gradient(c, &self->plan->zero->negotiation, taken->param->index,
                                         dense);
    else if (self->buckets && term.count > 0 && ctx_ok(c))
        buckets_add(c, self->buckets, taken->bucket_entry, term, dense);
    object_release(c, dense);
}

void gradients_end_round(hp_ctx *c, gradients *self) {
    span own = self->of_stage[self->stage];
    for (int64_t index = own.count; index-- > 0 && ctx_ok(c);)
        if (!self->entries[own.first + index].has_term)
            gradients_take(c, self, index, NULL);
    if (passes_sums(self))
        tied_end_backward(c, self->tied);
}

/* A new reference to this worker's part of an entry's sum. Under ZeRO 1 the sum is of the unsharded
 * parameter, and the worker needs only its shard. */
static tensor *own_part(hp_ctx *c, const gradients *self, const gradient_entry *entry) {
    tensor *sum = buckets_total(self->buckets, entry->bucket_entry);
    const tensor *value = entry->param->value;
    if (!self->plan->zero || parallel_shards_gradients(self->plan))
        return object_retain(sum);
    tensor *part = zero_local_shard(c, value->layout, &value->shape, sum);
    tensor *dense = part ? tensor_dense(c, part, part->dtype) : NULL;
    object_release(c, part);
    return dense;
}

bool gradients_total(hp_ctx *c, gradients *self, const double *is_used_anywhere) {
    for (const gradient_entry *each = self->entries; each < self->entries + self->count; each++)
        if (each->bucket_entry != PASSED_ON && is_used_anywhere[each->slot] > 0 && ctx_ok(c))
            self->totals[each->slot] = own_part(c, self, each);
    for (int64_t slot = 0; self->tied && slot < self->slot_count && ctx_ok(c); slot++)
        if (is_used_anywhere[slot] > 0)
            tied_broadcast_total(c, self->plan->pipeline, parameter_of_slot(self, slot),
                                 &self->totals[slot]);
    return ctx_ok(c);
}

/* Of the workers of a replica that hold the same elements, only the first adds them to the norm. */
static bool counts_toward_norm(const parallel_plan *plan, const plan_parameter *param) {
    const hp_layout *layout = param->value->layout;
    if (layout && mesh_own_member(layout->mesh, ~layout->shards) > 0)
        return false;
    return plan_parameter_first_holder(param) == parallel_pipeline_rank(plan);
}

const char *gradients_find_not_finite(hp_ctx *c, const gradients *self) {
    int64_t first = 0;
    for (; first < self->slot_count; first++) {
        exact_sum alone =
            self->totals[first] ? square_sum_of(c, self->totals[first]) : (exact_sum){0};
        if (!isfinite(squares_total(&alone)))
            break;
    }
    hp_comm_all_reduce(c, &first, &first, 1, HP_INT64, HP_COMM_MIN,
                       &(hp_comm_options){sizeof(hp_comm_options), .label = "what is not finite"});
    return first < self->slot_count ? self->optimizer->slots[first].parameter.path->text
                                    : "the whole model";
}

void gradients_share_squares(const gradients *self, double *share) {
    if (buckets_summary(self->buckets))
        exact_sum_to_doubles(buckets_summary(self->buckets)->owned_squares, share);
}

uint32_t gradients_checksum(const gradients *self) {
    return buckets_summary(self->buckets) ? buckets_summary(self->buckets)->checksum : 0;
}

static exact_sum sum_own_squares(hp_ctx *c, const gradients *self) {
    square_sum sum = {0};
    for (int64_t slot = 0; slot < self->slot_count; slot++) {
        const tensor *total = self->totals[slot];
        if (total && counts_toward_norm(self->plan, parameter_of_slot(self, slot)))
            square_sum_add(c, &sum, total);
    }
    return square_sum_finish(c, &sum);
}

double gradients_norm(hp_ctx *c, const gradients *self, const double *shared_squares) {
    if (buckets_summary(self->buckets)) {
        exact_sum whole = exact_sum_from_doubles(shared_squares);
        return sqrt(squares_total(&whole));
    }
    const parallel_plan *plan = self->plan;
    exact_sum sum = sum_own_squares(c, self);
    hp_group *replica = mesh_peers(c, plan->mesh, parallel_model_parallel_axes(plan), "norm");
    if (replica)
        hp_comm_all_reduce(c, &sum, &sum, sizeof sum / sizeof(int64_t), HP_INT64, HP_COMM_SUM,
                           &(hp_comm_options){sizeof(hp_comm_options), .group = replica,
                                              .label = "the gradient norm"});
    return sqrt(squares_total(&sum));
}
