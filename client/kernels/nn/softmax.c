/* Launches softmax and cross-entropy by rows, and combines the cross-entropy of several shards. */
#include "kernels/nn/softmax.h"

#include <math.h>

#include "kernels/family.h"

void kernel_softmax(hp_ctx *c, hp_dtype dtype, const softmax_arguments *a) {
    pool_for(c, kernels_for(c, dtype)->softmax, a, a->rows, pool_grain_for(a->width));
}

void kernel_cross_entropy(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a) {
    pool_for(c, kernels_for(c, dtype)->cross_entropy, a, a->rows, pool_grain_for(a->classes));
}

void kernel_cross_entropy_backward(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a) {
    pool_for(c, kernels_for(c, dtype)->cross_entropy_backward, a, a->rows,
             pool_grain_for(a->classes));
}

static double load(const void *array, hp_dtype dtype, int64_t index) {
    return dtype == HP_FLOAT32 ? ((const float *)array)[index] : ((const double *)array)[index];
}

static void store(void *array, hp_dtype dtype, int64_t index, double value) {
    if (dtype == HP_FLOAT32)
        ((float *)array)[index] = (float)value;
    else
        ((double *)array)[index] = value;
}

void kernel_cross_entropy_partials(hp_dtype dtype, const cross_entropy_arguments *a,
                                   cross_entropy_partial *out) {
    for (int64_t row = 0; row < a->rows; row++) {
        int64_t target = cross_entropy_column(a, row);
        out[row] = (cross_entropy_partial){
            .largest = load(a->stats, dtype, 2 * row),
            .log_total = load(a->stats, dtype, 2 * row + 1),
            .target_logit = target < 0 ? 0 : load(a->logits, dtype, row * a->classes + target),
        };
    }
}

/* Each shard's total is relative to its own largest logit, and is rescaled to the largest of all.
 * A shard whose logits are all minus infinity has a total of NaN, and adds nothing. */
static cross_entropy_partial combine_row(const cross_entropy_partial *partials, int64_t stride,
                                         int32_t shards) {
    cross_entropy_partial all = {.largest = -INFINITY};
    for (int32_t shard = 0; shard < shards; shard++)
        all.largest = fmax(all.largest, partials[shard * stride].largest);
    double total = 0;
    for (int32_t shard = 0; shard < shards; shard++) {
        const cross_entropy_partial *one = &partials[shard * stride];
        if (one->largest != -INFINITY)
            total += exp(one->largest - all.largest + one->log_total);
        all.target_logit += one->target_logit;
    }
    all.log_total = log(total);
    return all;
}

void kernel_cross_entropy_merge(cross_entropy_partial *partials, int64_t rows, int32_t shards) {
    for (int64_t row = 0; row < rows; row++)
        partials[row] = combine_row(partials + row, rows, shards);
}

void kernel_cross_entropy_combine(hp_dtype dtype, const cross_entropy_arguments *a,
                                  const cross_entropy_partial *partials, int32_t shards) {
    for (int64_t row = 0; row < a->rows; row++) {
        cross_entropy_partial all = combine_row(partials + row, a->rows, shards);
        double loss = all.largest - all.target_logit + all.log_total;
        store(a->stats, dtype, 2 * row, all.largest);
        store(a->stats, dtype, 2 * row + 1, all.log_total);
        store(a->out, dtype, row, a->targets[row] == a->ignore_index ? 0 : loss);
    }
}
