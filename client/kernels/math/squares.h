/* An exact sum of squares. Nothing is rounded until the end, so the gradient norm has the same bits
 * however its elements are ordered or divided among threads and workers. */
#pragma once

#include "hp/tensor.h"
#include "kernels/exact_sum.h"

/* `dtype` is float32 or float64; the latter is rounded to float32 first. Subnormals count as 0. */
void squares_add(hp_ctx *c, exact_sum *sum, const void *values, hp_dtype dtype, int64_t count);

/* NaN if any element was not finite. */
double squares_total(const exact_sum *sum);
