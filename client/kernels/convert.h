/* Casts: copies elements from one dtype and stride to another. */
#pragma once

#include "common/dtype.h"
#include "hp/tensor.h"

typedef float _Complex complex64;

/* Elements of one dtype that lie a fixed distance apart. */
typedef struct strided_span {
    void *data;
    int64_t stride; /* in elements */
    hp_dtype dtype;
} strided_span;

/* A span of adjacent elements. */
static inline strided_span strided_span_dense(void *data, hp_dtype dtype) {
    return (strided_span){.data = data, .stride = 1, .dtype = dtype};
}

/* The span without its first `count` elements. */
static inline strided_span strided_span_skip(strided_span start, int64_t count) {
    start.data = (char *)start.data + count * start.stride * (int64_t)dtype_size(start.dtype);
    return start;
}

/* Copies `count` elements. Floats round to nearest, ties to even, and are truncated when they
 * become integers, with INT64_MIN for a NaN or a float beyond int64. Integers wrap. A complex
 * number loses its imaginary part, except to bool. */
void convert_span(strided_span to, strided_span from, int64_t count);

/* Gives the bits of `count` floats, with the canonical pattern for every NaN. */
void convert_to_canonical_bits(uint32_t *bits, const float *values, int64_t count);
