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

/* What that does on a GPU, in float32. */
void gpu_softmax(hp_ctx *c, const softmax_arguments *a);

/* ---- Cross-entropy. Forward has two steps, so that the classes may come in chunks or in shards:
 * logits become partials, and the partials of all shards become losses. ---- */

/* The classes that a float32 kernel takes at a time. It is part of the arithmetic. */
enum { CROSS_ENTROPY_BLOCK = 768 };

/* What some of the classes contribute to the loss of one row. The numbers have the precision of the
 * logits, and are doubles so that workers exchange one type. */
typedef struct cross_entropy_partial {
    double largest;
    double total;        /* sum(e^(logit - largest)) */
    double target_logit; /* 0 unless the target is among the classes */
} cross_entropy_partial;

typedef struct cross_entropy_arguments {
    const void *logits;     /* [rows, classes] */
    int64_t logits_gap;     /* the elements between the end of a row and the next */
    const int64_t *targets; /* [rows], each a class or ignore_index */
    void *out; /* the losses [rows]; in backward the logits' gradient, maybe in place */
    cross_entropy_partial *partials; /* [shards, rows] */
    void *stats;      /* [rows, 2]: `largest` and `total` of all classes, for backward */
    const void *grad; /* [rows]: of the losses, in backward */
    int64_t rows;
    int64_t classes;
    int64_t shards;
    int64_t ignore_index;
    int64_t first_class; /* the logits may be a chunk or a shard that begins at this class */
    double softcap;      /* unless it is 0, a logit x counts as softcap * tanh(x / softcap) */
    bool continues;      /* the partials already hold the classes before these */
} cross_entropy_arguments;

/* From the logits to the partials of one shard. */
void kernel_cross_entropy_partials(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a);

/* From the partials of all shards to the losses and the stats. */
void kernel_cross_entropy_losses(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a);

void kernel_cross_entropy_backward(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a);

/* What those three do on a GPU, in float32. */
void gpu_cross_entropy_partials(hp_ctx *c, const cross_entropy_arguments *a);
void gpu_cross_entropy_losses(hp_ctx *c, const cross_entropy_arguments *a);
void gpu_cross_entropy_backward(hp_ctx *c, const cross_entropy_arguments *a);

/* Where a row's target is among its logits, or -1 if it is ignored or among other classes. */
static inline int64_t cross_entropy_column(const cross_entropy_arguments *a, int64_t row) {
    if (a->targets[row] == a->ignore_index)
        return -1;
    int64_t column = a->targets[row] - a->first_class;
    return column >= 0 && column < a->classes ? column : -1;
}
