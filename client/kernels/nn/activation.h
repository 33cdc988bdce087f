/* SiLU and GELU's tanh form, and their gated forms. */
#pragma once

#include <math.h>

#include "hp/tensor.h"
#include "kernels/nn/factors.h"

/* The activation x * sigmoid(x * (linear + cubic * x^2)). */
typedef struct activation_form {
    double linear;
    double cubic;
} activation_form;

static inline activation_factors activation_factors_of(activation_form form) {
    return (activation_factors){.linear = (float)(-M_LOG2E * form.linear),
                                .cubic = (float)(-M_LOG2E * form.cubic),
                                .slope_constant = (float)form.linear,
                                .slope_square = (float)(3 * form.cubic)};
}

typedef struct activation_arguments {
    const void *x;
    const void *grad; /* of the result, in backward; NULL in forward */
    void *out;        /* the result, or in backward the gradient of x */
    /* Or NULL: a factor on the result, as in SwiGLU. The bits are those of a separate product. */
    const void *factor;
    void *factor_grad; /* in backward, with a factor */
    activation_form form;
} activation_arguments;

/* Runs forward, or backward if there is a `grad`, on `count` elements of a floating dtype. Only
 * float32 and float64 may have a factor. */
void kernel_activation(hp_ctx *c, hp_dtype dtype, const activation_arguments *a, int64_t count);

/* What kernel_activation calls on a GPU, which has no float64. */
void gpu_activation(hp_ctx *c, hp_dtype dtype, const activation_arguments *a, int64_t count);
