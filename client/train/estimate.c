/* Estimates a worker's memory by counting, and by running a micro-batch for shapes alone. */
#include "train/estimate.h"

#include <inttypes.h>

#include "runtime/sized.h"
#include "train/trainer.h"

/* What the allocator does not see, as measured on x86-64: the libraries' code and data, OpenBLAS's
 * packed tiles, and the broker route's chunks in flight. */
static const int64_t CODE_BYTES = 12 * MIB;
static const int64_t THREAD_BYTES = 3 * MIB;
static const int64_t CONNECTION_BYTES = 8 * MIB;

bool estimate_read_plan(hp_ctx *c, const hp_training_plan *given, hp_training_plan *plan) {
    if (!SIZED_READ(c, plan, given, "hp_training_plan") ||
        !ctx_require(c, plan->optimizer, "the plan's optimizer"))
        return false;
    if (!plan->loss)
        return REJECT(c, "the loss function is NULL");
    if (plan->workers == 0)
        plan->workers = 1;
    if (plan->rank < 0 || plan->rank >= plan->workers)
        return REJECT(c, "there is no rank %" PRId64 " among %" PRId64 " workers", plan->rank,
                      plan->workers);
    return trainer_read_micro_batches(c, &plan->micro_batches);
}

static void ignore_gradient(hp_ctx *c, void *user, int64_t slot, tensor *grad) {
    (void)c;
    (void)user;
    (void)slot;
    (void)grad;
}

static void rehearse(hp_ctx *c, const hp_training_plan *plan, tensor **weights) {
    for (int64_t i = 0; i < plan->optimizer->slot_count; i++)
        weights[i] = plan->optimizer->slots[i].parameter.value;
    ctx_mode outer = c->mode;
    c->mode.grad_enabled = true;
    c->mode.rehearses = true;
    int64_t targets = -1;
    scope opened = scope_open(c);
    scope forward = scope_open(c);
    hp_tensor result =
        scope_close_returning(c, forward, plan->loss(c, plan->payload, 0, 0, &targets));
    tensor *loss = trainer_check_loss(c, result, targets);
    if (loss)
        trainer_run_backward(c, loss,
                             (backward_request){.targets = weights,
                                                .target_count = plan->optimizer->slot_count,
                                                .receive = ignore_gradient});
    scope_close(c, opened);
    c->mode = outer;
}

int64_t estimate_activations(hp_ctx *c, const hp_training_plan *plan) {
    tensor **weights =
        ctx_ok(c) ? memory_array(c, (size_t)plan->optimizer->slot_count, sizeof(tensor *)) : NULL;
    if (!weights)
        return 0;
    allocator *counts = &c->memory;
    size_t earlier_peak = counts->peak_bytes;
    size_t before = counts->bytes + counts->meta_bytes;
    hp_ctx_reset_peak(c);
    rehearse(c, plan, weights);
    size_t added = counts->peak_bytes + counts->meta_peak_bytes - before;
    if (earlier_peak > counts->peak_bytes)
        counts->peak_bytes = earlier_peak;
    memory_free(c, weights);
    return ctx_ok(c) ? (int64_t)added : 0;
}

static int64_t count_weights(hp_ctx *c, hp_module *model) {
    int64_t bytes = 0;
    for (role kind = 0; kind < ROLE_COUNT; kind++) {
        const parameter_list *all = module_list(c, model, kind);
        for (size_t i = 0; all && i < all->count; i++)
            bytes += (int64_t)tensor_bytes(all->items[i].value);
    }
    return bytes;
}

hp_memory_estimate estimate_for_rank(hp_ctx *c, const hp_training_plan *plan, int64_t activations) {
    const hp_optimizer *optimizer = plan->optimizer;
    int64_t trained = 0;
    for (int64_t i = 0; i < optimizer->slot_count; i++)
        trained += (int64_t)tensor_bytes(optimizer->slots[i].parameter.value);
    span share = tree_deal(plan->micro_batches, plan->workers, plan->rank);
    hp_memory_estimate result = {
        .weights = count_weights(c, optimizer->model),
        .optimizer = trained * optimizer->rule->count_state(optimizer),
        .activations = share.count > 0 ? activations : 0,
        .program = CODE_BYTES + c->pool.threads * THREAD_BYTES +
                   (plan->workers > 1 ? CONNECTION_BYTES : 0),
        .micro_batches = share.count,
        .gradient_buffers = buckets_count_levels(plan->micro_batches, share),
    };
    int64_t rest = result.weights + result.optimizer + result.activations + result.program;
    if (__builtin_mul_overflow(trained, result.gradient_buffers, &result.gradients) ||
        __builtin_add_overflow(rest, result.gradients, &result.total))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the model is too large to count its bytes");
    return result;
}

hp_status hp_estimate_memory(hp_ctx *c, const hp_training_plan *given,
                             hp_memory_estimate *estimate) {
    hp_training_plan plan;
    if (!estimate_read_plan(c, given, &plan) || !ctx_require(c, estimate, "the estimate to fill"))
        return hp_check(c);
    hp_memory_estimate result = estimate_for_rank(
        c, &plan, plan.activations > 0 ? plan.activations : estimate_activations(c, &plan));
    SIZED_WRITE(c, estimate, &result, "hp_memory_estimate");
    return c->status;
}

bool hp_is_rehearsing(const hp_ctx *c) {
    return c && c->mode.rehearses;
}
