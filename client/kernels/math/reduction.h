/* Sums: along a dimension, cumulative, and of whole arrays. */
#pragma once

#include "hp/tensor.h"

/* A row-major array seen as [outer, length, inner], to be worked on along `length`. */
typedef struct dim_extents {
    int64_t outer;
    int64_t length;
    int64_t inner;
} dim_extents;

/* out [outer, inner] = the sum of x along its middle dimension. `dtype` is that of both: float32 or
 * int64, and on the CPU also float64 or complex64. */
void kernel_sum(hp_ctx *c, hp_dtype dtype, const void *x, void *out, dim_extents extents);

/* What kernel_sum calls on a GPU. */
void gpu_sum(hp_ctx *c, hp_dtype dtype, const void *x, void *out, dim_extents extents);

/* out [count] = the sum of partials [pieces, count], in float32 or float64. It ends a kernel whose
 * pieces each give a partial sum of their own, so that no two threads add to one place. */
void kernel_sum_partials(hp_ctx *c, hp_dtype dtype, const void *partials, void *out, int64_t pieces,
                         int64_t count);

/* sum[i] += term[i], in float32 or float64, with the arithmetic of an all-reduce. */
void kernel_accumulate(hp_ctx *c, hp_dtype dtype, void *sum, const void *term, int64_t count);

/* Replaces float32, float64 or int64 values with their cumulative sums along the middle dimension,
 * which start from its end if `reversed`. They are in host memory. */
void kernel_cumsum(hp_dtype dtype, void *values, dim_extents extents, bool reversed);

/* What a family's `sum` takes: x [outer, length, inner] and out [outer, inner]. */
typedef struct sum_arguments {
    const void *x;
    void *out;
    int64_t length;
    int64_t inner;
} sum_arguments;
