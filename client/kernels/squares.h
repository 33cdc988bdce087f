/* An exact sum of squares. Nothing is rounded until the end, so the gradient norm has the same bits
 * however its elements are ordered or divided among threads and workers. */
#pragma once

#include <stdatomic.h>

#include "hp/tensor.h"

enum { SQUARES_EXPONENTS = 256 };

/* For each float32 exponent, the sum of the squared mantissas, in two halves that carry nothing to
 * each other. All zeros is an empty sum. It holds 2^39 elements. */
typedef struct squares {
    atomic_uint_fast64_t low[SQUARES_EXPONENTS];
    atomic_uint_fast64_t high[SQUARES_EXPONENTS];
} squares;

/* `dtype` is float32 or float64; the latter is rounded to float32 first. Subnormals count as 0. */
void squares_add(hp_ctx *c, squares *sum, const void *values, hp_dtype dtype, int64_t count);

/* NaN if any element was not finite. */
double squares_total(const squares *sum);
