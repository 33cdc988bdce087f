/* An exact sum of squares. Nothing is rounded until the end, so the gradient norm has the same bits
 * however its elements are ordered or divided among threads and workers. */
#pragma once

#include "hp/tensor.h"
#include "kernels/math/exact_sum.h"
#include "runtime/task_list.h"

/* Adds the squares of `count` values in host memory to *sum, by the end of task_list_run. `dtype`
 * is float32 or float64; the latter is rounded to float32 first. Subnormals count as 0. The sum's
 * digits have not carried then. */
void squares_add_to_list(hp_ctx *c, task_list *list, exact_sum *sum, const void *values,
                         hp_dtype dtype, int64_t count);

/* Queues the same for float32 on the current GPU, in whose memory the sum is too. */
void squares_add_on_gpu(hp_ctx *c, exact_sum *device_sum, const void *values, int64_t count);

/* The sum as a double, or NaN if any element was not finite. */
double squares_total(const exact_sum *sum);

/* What a family's `squares` takes. */
typedef struct squares_arguments {
    const void *x;
    exact_sum *sum;
    const void *upcoming; /* NULL, or an array like `x` to prefetch behind the arithmetic */
} squares_arguments;
