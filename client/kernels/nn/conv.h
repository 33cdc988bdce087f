/* Direct 2-D convolution with a stride of 1, which needs no im2col, on row-major float32. */
#pragma once

#include "common/macros.h"
#include "kernels/nn/window.h"

typedef struct conv_shape {
    const sliding_window *window;
    int64_t batch;
    int64_t in_channels;  /* of x */
    int64_t out_channels; /* of the result */
} conv_shape;

/* out [batch, out channels, out height, out width] = x [batch, in channels, in height, in width]
 * convolved with weight [out channels, in channels, taps].
 *
 * If it `is_transposed`, the weight is [in channels, out channels, taps] and its taps are flipped,
 * which gives the gradient of an input. It fails only for lack of memory. */
bool kernel_conv(hp_ctx *c, const conv_shape *sizes, const float *x, const float *weight,
                 bool is_transposed, float *out);

/* out [out channels, in channels, taps] = the weight's gradient, from x and the result's gradient.
 * It fails only for lack of memory. */
bool kernel_conv_weight_grad(hp_ctx *c, const conv_shape *sizes, const float *x, const float *grad,
                             float *out);

/* ---- For the families' kernels ---- */

/* One axis of a sliding_window whose stride is 1. */
typedef struct conv_axis {
    int64_t in_size;
    int64_t out_size;
    int64_t size; /* in taps */
    int64_t dilation;
    int64_t padding; /* before the image */
} conv_axis;

typedef struct conv_arguments {
    const void *x;      /* [batch, in channels, in height, in width] */
    const void *weight; /* with the three strides below, so that backward can transpose it */
    /* [batch, out channels, out height, out width]; or for conv_weight_grad, each piece's partial
     * sum: [pieces, out channels, in channels, taps]. */
    void *out;
    int64_t in_channels;
    int64_t out_channels;
    int64_t out_channel_stride;
    int64_t in_channel_stride;
    int64_t tap_stride;
    const void *grad; /* of the result, for conv_weight_grad */
    conv_axis axes[WINDOW_AXES];
} conv_arguments;

static inline int64_t conv_taps(const conv_arguments *a) {
    return a->axes[0].size * a->axes[1].size;
}

/* The length of the image with its padding. */
static inline int64_t conv_padded_length(conv_axis along) {
    return along.out_size + (along.size - 1) * along.dilation;
}

static inline int64_t conv_padded_area(const conv_arguments *a) {
    return conv_padded_length(a->axes[0]) * conv_padded_length(a->axes[1]);
}

/* The images that a thread takes at a time: enough that a sum over them is long, and few enough to
 * stay in cache. */
static inline int64_t conv_images_per_piece(const conv_arguments *a) {
    enum { PIXELS = 2048 };
    return max_i64(PIXELS / conv_padded_area(a), 1);
}

/* The distance in the scratch between the padded copies of two channels. It leaves room for any
 * family's last vectors and their taps. */
static inline int64_t conv_channel_stride(const conv_arguments *a, int64_t images) {
    enum { STEP = 32, STAGGER = 16 };
    return round_up(images * conv_padded_area(a), STEP) + STEP + STAGGER;
}

/* A thread's scratch, for padded copies of `images` images and their results. */
static inline int64_t conv_scratch_elements(const conv_arguments *a, int64_t images) {
    return (a->in_channels + a->out_channels) * conv_channel_stride(a, images);
}
