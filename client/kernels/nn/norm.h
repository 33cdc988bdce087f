/* Layer norm, RMS norm and batch norm, with their backward passes, in float32 or float64. Arrays
 * are row-major. */
#pragma once

#include "hp/tensor.h"

/* The rows that make one partial sum of the weight's and the bias's gradients. */
enum { NORM_ROWS_PER_PIECE = 64 };

/* Layer norm, or RMS norm if it is not centered. */
typedef struct norm_arguments {
    const void *x;      /* [rows, width] */
    const void *weight; /* [width], or NULL */
    const void *bias;   /* [width], or NULL */
    void *out;          /* the result, or in backward the gradient of x */
    void *moments;      /* [rows, 2]: mean and 1 / deviation; forward writes, and backward reads */
    const void *grad;   /* of the result, in backward */
    /* [pieces, width]: the partial sums of the two gradients. kernel_norm_backward sets them. */
    void *weight_partials;
    void *bias_partials;
    int64_t rows;
    int64_t width;
    double epsilon;
    bool centered;
} norm_arguments;

void kernel_norm(hp_ctx *c, hp_dtype dtype, const norm_arguments *a);

/* Also fills weight_grad and bias_grad, each [width]. It fails only for lack of memory. */
bool kernel_norm_backward(hp_ctx *c, hp_dtype dtype, const norm_arguments *a, void *weight_grad,
                          void *bias_grad);

/* Batch norm with the batch's own statistics, as in training. */
typedef struct batch_norm_arguments {
    const void *x;      /* [batch, channels, spatial_size] */
    const void *weight; /* [channels], or NULL */
    const void *bias;   /* [channels], or NULL */
    void *out;          /* the result, or in backward the gradient of x */
    /* [channels]. Forward writes these two, and backward reads them. */
    void *means;
    void *variances;
    const void *grad;  /* of the result, in backward; NULL in forward */
    void *weight_grad; /* [channels] */
    void *bias_grad;   /* [channels] */
    int64_t batch;
    int64_t channels;
    int64_t spatial_size;
    double epsilon;
} batch_norm_arguments;

void kernel_batch_norm(hp_ctx *c, hp_dtype dtype, const batch_norm_arguments *a);
void kernel_batch_norm_backward(hp_ctx *c, hp_dtype dtype, const batch_norm_arguments *a);

/* Where one channel of one sample begins in x. */
static inline int64_t batch_norm_offset(const batch_norm_arguments *a, int64_t sample,
                                        int64_t channel) {
    return (sample * a->channels + channel) * a->spatial_size;
}
