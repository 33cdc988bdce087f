/* The rotary position embedding (RoPE) in one pass, in float32. */
#pragma once

#include "hp/base.h"

/* An array whose last dimension is dense. */
typedef struct rope_operand {
    float *data;
    const int64_t *strides; /* in elements; 0 along a dimension that is broadcast */
} rope_operand;

typedef struct rope_arguments {
    rope_operand x;       /* [sizes..., 2 * pairs] */
    rope_operand cosines; /* [sizes..., pairs] */
    rope_operand sines;   /* [sizes..., pairs] */
    rope_operand out;     /* [sizes..., 2 * pairs] */
    const int64_t *sizes; /* of the dimensions before the last */
    int rank;             /* how many of those there are */
    int64_t pairs;
    float direction; /* 1; or -1 to rotate the other way, which is the backward */
} rope_arguments;

/* Rotates elements i and i + pairs of each row together, by the row's angle i. */
void kernel_rope(hp_ctx *c, const rope_arguments *a);
