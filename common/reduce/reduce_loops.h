/* The element-by-element loops behind common/reduce/reduce.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Applies an op to each pair of elements. `out` may be `left` or `right`. */
typedef void reduce_loop(void *out, const void *left, const void *right, size_t count);

/* The loop of an op, which for a mean only adds. NULL if the op has no meaning in that dtype, or is
 * not computed in it. */
reduce_loop *reduce_find_loop(int dtype, int op);

/* Convert between `dtype` and the dtype of its partial results. */
void reduce_widen(int dtype, void *wide, const void *narrow, size_t count);
void reduce_narrow(int dtype, void *narrow, const void *wide, size_t count);

/* Turns sums into means. An integer is rounded toward zero. */
void reduce_divide(int dtype, void *values, int64_t divisor, size_t count);
