/* Searches of an array: for its largest or smallest elements, and for those that fail a check. */
#pragma once

#include "kernels/convert.h"
#include "kernels/math/reduction.h"

/* Values to be ranked along their middle dimension. */
typedef struct ranking_arguments {
    const void *values;
    hp_dtype dtype; /* float64 or int64, which hold every real dtype exactly */
    dim_extents extents;
    bool largest_first;
} ranking_arguments;

/* amax or amin; or with `gives_index`, argmax or argmin. The first of equal extremes wins, and a
 * NaN is the extreme of both kinds. `out` has outer * inner elements, of any dtype. */
void kernel_extreme(const ranking_arguments *a, bool gives_index, strided_span out);

/* Fills indices [outer, k, inner] with those of the first k values in order. Equal values go by
 * their index, and a NaN is greater than all else. It fails only for lack of memory. */
bool kernel_topk(hp_ctx *c, const ranking_arguments *a, int64_t k, int64_t *indices);

/* Whether any of `count` elements of float32, float64 or complex64 is NaN. */
bool kernel_has_nan(hp_dtype dtype, const void *values, int64_t count);

/* The position of the first index that is not from 0 to limit - 1, or -1 if there is none. Unless
 * `exempt` is NULL, indices that equal *exempt are passed over. */
int64_t kernel_find_out_of_range(const int64_t *indices, int64_t count, int64_t limit,
                                 const int64_t *exempt);

/* The position of the first value below 0 or above 1, or -1 if there is none. */
int64_t kernel_find_non_probability(const double *values, int64_t count);

/* How many of the values differ from `excluded`. */
int64_t kernel_count_other_than(const int64_t *values, int64_t count, int64_t excluded);
