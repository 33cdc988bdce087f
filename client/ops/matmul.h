/* The matmul op, on which linear layers and convolution are built. */
#pragma once

#include "autograd/dispatch/dispatch.h"

typedef struct matmul_attributes {
    bool transpose_a;
    bool transpose_b;
    hp_dtype dtype; /* of the result; HP_NO_DTYPE: that of the inputs, which must then agree */
} matmul_attributes;

/* a [..., rows, depth] times b [..., depth, columns], each after its transposition, plus bias
 * [columns], which may be NULL. */
hp_tensor matmul_apply(hp_ctx *c, hp_tensor a, hp_tensor b, hp_tensor bias,
                       matmul_attributes attributes);

/* x [..., in] times a weight that is [out, in], or [in, out] if it is stored transposed. */
hp_tensor matmul_linear(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                        bool stored_transposed);
