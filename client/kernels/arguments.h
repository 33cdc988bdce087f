/* What each kernel of a family takes. A backward kernel shares its forward's struct. Buffers are
 * row-major unless they come with strides, which count elements. */
#pragma once

#include "common/macros.h"
#include "hp/base.h"
#include "kernels/exact_sum.h"

/* The activation x * sigmoid(x * (linear + cubic * x^2)). */
typedef struct gate_form {
    double linear;
    double cubic;
} gate_form;

typedef struct gated_arguments {
    const void *x;
    const void *grad; /* backward */
    void *out;
    gate_form form;
} gated_arguments;

/* Adds the squares of x, each rounded to float first. Subnormals count as 0. */
typedef struct squares_arguments {
    const void *x;
    exact_sum *sum;
} squares_arguments;

/* One step of AdamW, with the bias corrections already worked out. */
typedef struct adamw_arguments {
    void *weight;
    void *mean;
    void *square_mean;
    const void *grad;
    double grad_scale;
    double decay; /* 1 - rate * weight decay */
    double beta1;
    double beta2;
    double step_size;       /* rate / (1 - beta1^step) */
    double root_correction; /* 1 / sqrt(1 - beta2^step) */
    double epsilon;
} adamw_arguments;

/* An element is dropped if the low word of its random bits is below the threshold. */
typedef struct dropout_mask {
    uint64_t key;
    uint32_t threshold;
    double scale; /* of those that are kept */
} dropout_mask;

typedef struct dropout_arguments {
    const void *x;
    void *out;
    dropout_mask mask;
    int64_t shift; /* from an element's index to its position in the whole */
} dropout_arguments;

enum { RANDOM_BITS = 24 };

/* center + spread * z, where z is standard normal or else uniform between -1 and 1. */
typedef struct random_arguments {
    void *out;
    uint64_t key;
    bool normal;
    double center;
    double spread;
    int64_t shift; /* as for dropout */
} random_arguments;

/* Sums x [outer, length, inner] over its middle dimension. */
typedef struct sum_arguments {
    const void *x;
    void *out;
    int64_t length;
    int64_t inner;
} sum_arguments;

typedef struct softmax_arguments {
    const void *x; /* [rows, width] */
    void *out;
    int64_t width;
    bool takes_log;
} softmax_arguments;

enum { NORM_ROWS_PER_PIECE = 64 };

/* Layer norm, or RMS norm if it is not centered. */
typedef struct norm_arguments {
    const void *x;      /* [rows, width] */
    const void *weight; /* [width], or NULL */
    const void *bias;   /* the same */
    void *out;          /* the result, or in backward the gradient of x */
    void *moments;      /* [rows, 2]: mean and 1 / deviation; forward writes and backward reads */
    const void *grad;
    void *weight_grads; /* [pieces, width]: each piece's share, so that no two add to one place */
    void *bias_grads;
    int64_t width;
    double epsilon;
    bool centered;
} norm_arguments;

/* Batch norm with the batch's own statistics. */
typedef struct channel_norm_arguments {
    const void *x;      /* [batch, channels, places] */
    const void *weight; /* [channels], or NULL */
    const void *bias;   /* the same */
    void *out;          /* the result, or in backward the gradient of x */
    void *means;        /* [channels]; forward writes these two, and backward reads them */
    void *variances;
    const void *grad;
    void *weight_grad; /* [channels] */
    void *bias_grad;
    int64_t batch;
    int64_t channels;
    int64_t places;
    double epsilon;
} channel_norm_arguments;

static inline int64_t channel_norm_offset(const channel_norm_arguments *a, int64_t sample,
                                          int64_t channel) {
    return (sample * a->channels + channel) * a->places;
}

typedef struct cross_entropy_arguments {
    const void *logits;     /* [rows, classes] */
    const int64_t *targets; /* [rows], each a class or the ignored one */
    void *out;              /* the losses [rows], or in backward the gradient of the logits */
    void *moments;          /* [rows, 2]: the largest logit, and the log of the sum below it */
    const void *grad;       /* [rows] */
    int64_t classes;
    int64_t ignored;
    int64_t first_class; /* of those that the logits are for; another target has a loss of 0 */
} cross_entropy_arguments;

/* Where a row's target is among its logits, or -1. */
static inline int64_t cross_entropy_column(const cross_entropy_arguments *a, int64_t row) {
    if (a->targets[row] == a->ignored)
        return -1;
    int64_t column = a->targets[row] - a->first_class;
    return column >= 0 && column < a->classes ? column : -1;
}

/* [batch, heads, rows, columns] whose rows are dense. */
typedef struct heads {
    void *data;
    int64_t batch_stride;
    int64_t head_stride;
    int64_t row_stride;
} heads;

static inline int64_t heads_offset(const heads *self, int64_t batch, int64_t head, int64_t row) {
    return batch * self->batch_stride + head * self->head_stride + row * self->row_stride;
}

typedef struct attention_arguments {
    heads queries, keys, values, out;
    heads mask;    /* added to the scores; its data may be NULL */
    void *moments; /* [batch, heads, queries, 2], as in cross-entropy */
    heads grad, query_grad, key_grad, value_grad;
    int64_t head_count;
    int64_t key_head_count;
    int64_t query_count;
    int64_t key_count;
    int64_t width; /* of queries and keys */
    int64_t value_width;
    double scale;
    bool causal;
    dropout_mask dropout; /* over [batch, heads, queries, keys] */
    /* These heads may be a part of that: */
    int64_t all_head_count;
    int64_t first_head; /* counted through the batch */
} attention_arguments;

/* Dropout's position for the first key of a query, given by its number among these. */
static inline int64_t attention_position(const attention_arguments *a, int64_t query) {
    int64_t head = query / a->query_count;
    int64_t whole_head =
        a->first_head + head / a->head_count * a->all_head_count + head % a->head_count;
    return (whole_head * a->query_count + query % a->query_count) * a->key_count;
}

/* The vector kernel takes at most a block of queries and a run of keys at a time, and pads widths
 * to blocks. */
enum { ATTENTION_BLOCK = 32, ATTENTION_RUN = 96 };

/* Enough for either direction in any family: two copies of the keys and of the values, and a few
 * rows for each query of a block. */
static inline int64_t attention_scratch_elements(const attention_arguments *a) {
    int64_t widths =
        round_up(a->width, ATTENTION_BLOCK) + round_up(a->value_width, ATTENTION_BLOCK);
    return 2 * a->key_count * widths +
           (a->key_count + ATTENTION_RUN + 3 * widths) * ATTENTION_BLOCK;
}

/* One of the strides is 1. */
typedef struct strided_matrix {
    const float *data;
    int64_t row_stride;
    int64_t column_stride;
} strided_matrix;

/* out [rows, columns] = left [rows, depth] * right [depth, columns] + bias [columns]. */
typedef struct multiply_arguments {
    strided_matrix left;
    strided_matrix right;
    const float *bias; /* may be NULL */
    float *out;
    int64_t out_stride;
    int64_t rows;
    int64_t columns;
    int64_t depth; /* at least 1 */
} multiply_arguments;

#define MULTIPLY_LANES 16
enum { MULTIPLY_BLOCK_ROWS = 264, MULTIPLY_BLOCK_DEPTH = 384 };

/* A block of the left matrix; and of the right one a panel, or all if several blocks use it. */
static inline int64_t multiply_scratch_elements(int64_t rows, int64_t columns) {
    int64_t packed = round_up(rows > MULTIPLY_BLOCK_ROWS ? columns : 1, 2 * MULTIPLY_LANES);
    return (MULTIPLY_BLOCK_ROWS + packed) * MULTIPLY_BLOCK_DEPTH;
}
