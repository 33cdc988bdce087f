/* Layer norm, RMS norm and batch norm, with their backward passes, in float32 or float64. Arrays
 * are row-major. */
#pragma once

#include "hp/tensor.h"
#include "kernels/math/band.h"

/* The gradients of the weight and the bias are summed over a tile of so many rows and columns at a
 * time. The first is part of the arithmetic. */
enum { NORM_TILE_ROWS = 32, NORM_TILE_COLUMNS = 64 };

/* Layer norm, or RMS norm if it is not centered. */
typedef struct norm_arguments {
    const void *x;      /* [rows, width] */
    const void *weight; /* [width], or NULL */
    const void *bias;   /* [width], or NULL */
    void *out;          /* the result, or in backward the gradient of x */
    void *moments;      /* [rows, 2]: mean and 1 / deviation; forward writes, and backward reads */
    const void *grad;   /* of the result, in backward */
    /* The two gradients' partial sums, with a row for each row of tiles; NULL if one is not wanted.
     * kernel_norm_backward sets them. */
    void *weight_partials;
    void *bias_partials;
    int64_t rows;
    int64_t width;
    double epsilon;
    bool centered;
} norm_arguments;

void kernel_norm(hp_ctx *c, hp_dtype dtype, const norm_arguments *a);

/* Also fills weight_grad and bias_grad, each [width], unless they are NULL. On the CPU it fails
 * only for lack of memory. */
bool kernel_norm_backward(hp_ctx *c, hp_dtype dtype, const norm_arguments *a, void *weight_grad,
                          void *bias_grad);

/* What those two do on a GPU, in float32. */
void gpu_norm(hp_ctx *c, const norm_arguments *a);
bool gpu_norm_backward(hp_ctx *c, const norm_arguments *a, void *weight_grad, void *bias_grad);

/* The tiles in one row of tiles. */
static inline int64_t norm_tiles_across(const norm_arguments *a) {
    return divide_up(a->width, NORM_TILE_COLUMNS);
}

/* The rows and the columns of a tile. */
static inline interval norm_tile_rows(const norm_arguments *a, int64_t number) {
    return interval_part(interval_up_to(a->rows), number / norm_tiles_across(a) * NORM_TILE_ROWS,
                         NORM_TILE_ROWS);
}

static inline interval norm_tile_columns(const norm_arguments *a, int64_t number) {
    return interval_part(interval_up_to(a->width),
                         number % norm_tiles_across(a) * NORM_TILE_COLUMNS, NORM_TILE_COLUMNS);
}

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
