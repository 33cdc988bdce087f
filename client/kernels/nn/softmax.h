/* Softmax and softmax cross-entropy over the rows of a row-major array, in float32 or float64. */
#pragma once

#include "hp/tensor.h"

typedef struct softmax_arguments {
    const void *x; /* [rows, width] */
    void *out;
    int64_t rows;
    int64_t width;
    bool takes_log; /* log_softmax */
} softmax_arguments;

void kernel_softmax(hp_ctx *c, hp_dtype dtype, const softmax_arguments *a);

typedef struct cross_entropy_arguments {
    const void *logits;     /* [rows, classes] */
    const int64_t *targets; /* [rows], each a class or ignore_index */
    void *out; /* the losses [rows]; in backward the logits' gradient, maybe in place */
    /* [rows, 2]: the largest logit m, and log(sum(e^(logit - m))). Forward writes them, and
     * backward reads them. */
    void *stats;
    const void *grad; /* [rows]: of the losses, in backward */
    int64_t rows;
    int64_t classes;
    int64_t ignore_index;
    /* The logits may be a shard that begins at this class. A target outside it has a loss of 0. */
    int64_t first_class;
} cross_entropy_arguments;

void kernel_cross_entropy(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a);
void kernel_cross_entropy_backward(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a);

/* Where a row's target is among its logits, or -1 if it is ignored or in another shard. */
static inline int64_t cross_entropy_column(const cross_entropy_arguments *a, int64_t row) {
    if (a->targets[row] == a->ignore_index)
        return -1;
    int64_t column = a->targets[row] - a->first_class;
    return column >= 0 && column < a->classes ? column : -1;
}

/* ---- Vocabulary-parallel cross-entropy, in which each worker has a shard of the classes ---- */

/* What one shard contributes to the loss of one row. */
typedef struct cross_entropy_partial {
    double largest;
    double log_total;    /* log(sum(e^(logit - largest))) */
    double target_logit; /* 0 unless the target is in the shard */
} cross_entropy_partial;

/* After kernel_cross_entropy on a shard: fills `out` [rows] with what the other shards need. */
void kernel_cross_entropy_partials(hp_dtype dtype, const cross_entropy_arguments *a,
                                   cross_entropy_partial *out);

/* Joins partials [shards, rows] in those of the first shard. */
void kernel_cross_entropy_merge(cross_entropy_partial *partials, int64_t rows, int32_t shards);

/* Replaces a shard's losses and stats with those of all classes, given partials [shards, rows]. */
void kernel_cross_entropy_combine(hp_dtype dtype, const cross_entropy_arguments *a,
                                  const cross_entropy_partial *partials, int32_t shards);
