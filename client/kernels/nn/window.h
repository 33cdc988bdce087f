/* A window that slides over images, as in convolution and pooling: its geometry, im2col and col2im,
 * and the search of max pooling. Arrays are row-major, of float32 or float64. */
#pragma once

#include "hp/tensor.h"

enum { WINDOW_AXES = 2 };

/* Each pair is for height and then width. A tap is one element of the window. */
typedef struct sliding_window {
    int64_t size[WINDOW_AXES]; /* in taps; PyTorch's kernel_size */
    int64_t stride[WINDOW_AXES];
    int64_t dilation[WINDOW_AXES];
    int64_t padding[WINDOW_AXES];  /* before the image; that after it follows from out_size */
    int64_t in_size[WINDOW_AXES];  /* of the image */
    int64_t out_size[WINDOW_AXES]; /* the positions at which the window stops */
} sliding_window;

/* The operands of im2col and col2im. A plane is one channel of one image. */
typedef struct im2col_arguments {
    hp_dtype dtype;
    const sliding_window *window;
    void *images;  /* [planes, in height, in width] */
    void *columns; /* [planes, taps, out height * out width] */
    int64_t planes;
} im2col_arguments;

/* Fills `columns` with what each tap sees at each position, which is 0 in the padding. */
void kernel_im2col(hp_ctx *c, const im2col_arguments *a);

/* Fills `images` with the sum, for each pixel, of the elements of `columns` that see it. */
void kernel_col2im(hp_ctx *c, const im2col_arguments *a);

typedef struct max_pool_arguments {
    hp_dtype dtype;
    const sliding_window *window;
    const void *images; /* [planes, in height, in width] */
    int64_t *indices;   /* [planes, out height, out width] */
    int64_t planes;
} max_pool_arguments;

/* Fills `indices` with the index in its plane of each window's first maximum, or of a NaN. A window
 * that sees nothing but padding gets -1. */
void kernel_max_pool_indices(hp_ctx *c, const max_pool_arguments *a);
