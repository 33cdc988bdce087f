/* Copies elements from one dtype and stride to another. */
#pragma once

#include "common/dtype.h"
#include "hp/tensor.h"

typedef float _Complex complex64;

typedef struct strided_span {
    void *data;
    int64_t stride; /* in elements */
    hp_dtype dtype;
} strided_span;

static inline strided_span strided_span_skip(strided_span start, int64_t count) {
    start.data = (char *)start.data + count * start.stride * (int64_t)dtype_size(start.dtype);
    return start;
}

/* Floats round to nearest, ties to even. Towards integers they are cut at the point, and integers
 * wrap. A complex number loses its imaginary part, except to bool. */
void convert_span(strided_span to, strided_span from, int64_t count);
