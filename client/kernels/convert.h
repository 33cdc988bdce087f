/* Copies elements from one dtype and stride to another. */
#pragma once

#include "common/dtype.h"
#include "hp/tensor.h"

typedef float _Complex complex64;

typedef struct strip {
    void *data;
    int64_t stride; /* in elements */
    hp_dtype dtype;
} strip;

static inline strip strip_advanced(strip start, int64_t count) {
    start.data = (char *)start.data + count * start.stride * (int64_t)dtype_size(start.dtype);
    return start;
}

/* Floats round to nearest, ties to even. Towards integers they are cut at the point, and integers
 * wrap. A complex number loses its imaginary part, except to bool. */
void convert_strip(strip to, strip from, int64_t count);
