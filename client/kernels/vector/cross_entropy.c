/* The vector softmax cross-entropy against class indices. The probabilities are never stored. Each
 * block of classes gives a softmax of its own, and those are merged in order. */
#include <float.h>

#include "kernels/nn/softmax.h"
#include "kernels/vector/lane_sum.h"
#include "kernels/vector/probability.h"

_Static_assert((int)CROSS_ENTROPY_BLOCK <= (int)SUM_RUN, "a block is one run of a sum");

/* What some classes give a row. */
typedef struct class_totals {
    float largest;
    float total;
    float target_logit;
} class_totals;

static class_totals totals_of(cross_entropy_partial partial) {
    return (class_totals){.largest = (float)partial.largest,
                          .total = (float)partial.total,
                          .target_logit = (float)partial.target_logit};
}

static class_totals merge(class_totals all, class_totals added) {
    float largest = added.largest > all.largest ? added.largest : all.largest;
    vec factors = vec_probability((vec){all.largest, added.largest} - largest);
    return (class_totals){.largest = largest,
                          .total = fmaf(added.total, factors[1], all.total * factors[0]),
                          .target_logit = all.target_logit + added.target_logit};
}

/* `target` may lie outside the block. */
static class_totals total_block(const float *logits, int64_t count, int64_t target) {
    float largest = vec_largest_of(logits, count);
    largest = largest > -FLT_MAX ? largest : -FLT_MAX;
    lane_sum run = {0};
    FOR_EACH_VECTOR_OF_RUN (i, part, 0, count)
        run.parts[part] +=
            vec_first(vec_probability(vec_load(logits + i, count - i) - largest), count - i, 0);
    return (class_totals){.largest = largest,
                          .total = lane_sum_total(run),
                          .target_logit = target >= 0 && target < count ? logits[target] : 0};
}

static class_totals total_capped_block(const float *logits, int64_t count, int64_t target,
                                       float cap) {
    float capped[CROSS_ENTROPY_BLOCK];
    float reciprocal = 1 / cap;
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(capped + i, vec_tanh(vec_load(logits + i, count - i) * reciprocal) * cap, LANES);
    return total_block(capped, count, target);
}

void KERNEL(cross_entropy_partials)(const void *arguments, piece part) {
    const cross_entropy_arguments a = *(const cross_entropy_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *logits = (const float *)a.logits + row * (a.classes + a.logits_gap);
        int64_t target = cross_entropy_column(&a, row);
        class_totals all =
            a.continues ? totals_of(a.partials[row]) : (class_totals){.largest = -FLT_MAX};
        for (int64_t first = 0; first < a.classes; first += CROSS_ENTROPY_BLOCK) {
            int64_t count = min_i64(CROSS_ENTROPY_BLOCK, a.classes - first);
            all = merge(all, a.softcap == 0 ? total_block(logits + first, count, target - first)
                                            : total_capped_block(logits + first, count,
                                                                 target - first, (float)a.softcap));
        }
        a.partials[row] = (cross_entropy_partial){
            .largest = all.largest, .total = all.total, .target_logit = all.target_logit};
    }
}

void KERNEL(cross_entropy_losses)(const void *arguments, piece part) {
    const cross_entropy_arguments a = *(const cross_entropy_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        class_totals all = totals_of(a.partials[row]);
        for (int64_t shard = 1; shard < a.shards; shard++)
            all = merge(all, totals_of(a.partials[shard * a.rows + row]));
        float loss = all.largest - all.target_logit + vec_log(vec_of(all.total))[0];
        ((float *)a.stats)[2 * row] = all.largest;
        ((float *)a.stats)[2 * row + 1] = all.total;
        ((float *)a.out)[row] = a.targets[row] == a.ignore_index ? 0 : loss;
    }
}

/* What a row's gradient is computed from. */
typedef struct row_gradient {
    float largest;
    float factor; /* the loss's gradient, over the total */
    float cap;
} row_gradient;

/* The gradient of some logits. `taken` is the loss's gradient for the target, and otherwise 0. */
VEC_INLINE vec differentiate(row_gradient by, vec logits, float taken) {
    if (by.cap == 0)
        return vec_probability(logits - by.largest) * by.factor - taken;
    vec tangent = vec_tanh(logits * (1 / by.cap));
    vec grad = vec_probability(tangent * by.cap - by.largest) * by.factor - taken;
    return grad * vec_fma(-tangent, tangent, vec_of(1));
}

void KERNEL(cross_entropy_backward)(const void *arguments, piece part) {
    const cross_entropy_arguments a = *(const cross_entropy_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *logits = (const float *)a.logits + row * (a.classes + a.logits_gap);
        const float *stats = (const float *)a.stats + 2 * row;
        float *out = (float *)a.out + row * a.classes;
        if (a.targets[row] == a.ignore_index) {
            memset(out, 0, (size_t)a.classes * sizeof *out);
            continue;
        }
        float grad = ((const float *)a.grad)[row];
        row_gradient by = {.largest = stats[0], .factor = grad / stats[1], .cap = (float)a.softcap};
        int64_t target = cross_entropy_column(&a, row);
        float target_logit = target < 0 ? 0 : logits[target]; /* `out` may overwrite it */
        int64_t ahead = row + 1 < a.rows ? a.classes + a.logits_gap : 0; /* to the next row */
        for (int64_t i = 0; i < a.classes; i += LANES) {
            __builtin_prefetch(logits + ahead + i);
            vec_store(out + i, differentiate(by, vec_load(logits + i, a.classes - i), 0),
                      a.classes - i);
        }
        if (target >= 0)
            out[target] = differentiate(by, vec_of(target_logit), grad)[0];
    }
}
