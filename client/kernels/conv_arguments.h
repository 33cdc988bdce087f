/* What the kernels of a convolution with a stride of 1 take. */
#pragma once

#include "common/macros.h"
#include "hp/base.h"

typedef struct conv_axis {
    int64_t image;
    int64_t places; /* of the result */
    int64_t size;   /* in taps */
    int64_t dilation;
    int64_t before; /* padding */
} conv_axis;

typedef struct conv_arguments {
    const void *x;      /* [batch, inputs, image height, image width] */
    const void *weight; /* with the strides below, so that backward can turn it round */
    /* [batch, outputs, places down, places across]; or each piece's share of the weight's gradient,
     * [pieces, outputs, inputs, taps] */
    void *out;
    int64_t inputs;
    int64_t outputs;
    int64_t output_stride;
    int64_t input_stride;
    int64_t tap_stride;
    const void *grad; /* of the result, for the weight's gradient */
    conv_axis axes[2];
} conv_arguments;

static inline int64_t conv_taps(const conv_arguments *a) {
    return a->axes[0].size * a->axes[1].size;
}

static inline int64_t conv_padded_length(conv_axis along) {
    return along.places + (along.size - 1) * along.dilation;
}

static inline int64_t conv_padded_area(const conv_arguments *a) {
    return conv_padded_length(a->axes[0]) * conv_padded_length(a->axes[1]);
}

/* Enough that a sum over them is long, and few enough to stay in cache. */
static inline int64_t conv_images_per_piece(const conv_arguments *a) {
    enum { PIXELS = 2048 };
    return max_i64(PIXELS / conv_padded_area(a), 1);
}

/* Between the padded copies of two channels. Any family's last vectors and their taps fit in. */
static inline int64_t conv_channel_stride(const conv_arguments *a, int64_t images) {
    enum { STEP = 32, STAGGER = 16 };
    return round_up(images * conv_padded_area(a), STEP) + STEP + STAGGER;
}

static inline int64_t conv_scratch_elements(const conv_arguments *a, int64_t images) {
    return (a->inputs + a->outputs) * conv_channel_stride(a, images);
}
