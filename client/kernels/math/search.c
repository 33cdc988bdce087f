/* The loops of amax, argmax and topk, and of the checks on an op's data. All run on one thread. */
#include "kernels/math/search.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/memory.h"

/* The values that are ranked against each other: one line along the middle dimension. */
typedef struct ranked_line {
    const void *first;
    int64_t stride;
    bool is_floating;
    bool largest_first;
} ranked_line;

/* The line that gives element `index` of a result [outer, inner]. */
static ranked_line line_at(const ranking_arguments *a, int64_t index) {
    int64_t inner = a->extents.inner;
    int64_t offset = index / inner * a->extents.length * inner + index % inner;
    return (ranked_line){.first = (const int64_t *)a->values + offset,
                         .stride = inner,
                         .is_floating = a->dtype == HP_FLOAT64,
                         .largest_first = a->largest_first};
}

static double float_at(const ranked_line *l, int64_t i) {
    return ((const double *)l->first)[i * l->stride];
}

/* Whether element i is less than element j. A NaN is greater than all else. */
static bool is_less(const ranked_line *l, int64_t i, int64_t j) {
    if (!l->is_floating)
        return ((const int64_t *)l->first)[i * l->stride] <
               ((const int64_t *)l->first)[j * l->stride];
    return float_at(l, i) < float_at(l, j) || (isnan(float_at(l, j)) && !isnan(float_at(l, i)));
}

static bool precedes(const ranked_line *l, int64_t i, int64_t j) {
    return l->largest_first ? is_less(l, j, i) : is_less(l, i, j);
}

static int64_t find_extreme(const ranked_line *l, int64_t length) {
    int64_t best = 0;
    for (int64_t i = 0; i < length; i++) {
        if (l->is_floating && isnan(float_at(l, i)))
            return i;
        if (precedes(l, i, best))
            best = i;
    }
    return best;
}

void kernel_extreme(const ranking_arguments *a, bool gives_index, strided_span out) {
    for (int64_t i = 0; i < a->extents.outer * a->extents.inner; i++) {
        ranked_line l = line_at(a, i);
        int64_t best = find_extreme(&l, a->extents.length);
        strided_span index = strided_span_dense(&best, HP_INT64);
        strided_span values = {.data = (void *)l.first, .stride = l.stride, .dtype = a->dtype};
        convert_span(strided_span_skip(out, i),
                     gives_index ? index : strided_span_skip(values, best), 1);
    }
}

static int compare_indices(const void *a, const void *b, void *l) {
    int64_t i = *(const int64_t *)a;
    int64_t j = *(const int64_t *)b;
    int order = precedes(l, j, i) - precedes(l, i, j);
    return order != 0 ? order : (i > j) - (i < j);
}

bool kernel_topk(hp_ctx *c, const ranking_arguments *a, int64_t k, int64_t *indices) {
    const dim_extents extents = a->extents;
    int64_t *sorted = memory_array(c, (size_t)extents.length, sizeof *sorted);
    if (!sorted)
        return false;
    for (int64_t i = 0; i < extents.outer * extents.inner; i++) {
        ranked_line l = line_at(a, i);
        for (int64_t index = 0; index < extents.length; index++)
            sorted[index] = index;
        qsort_r(sorted, (size_t)extents.length, sizeof *sorted, compare_indices, &l);
        int64_t *out = indices + i / extents.inner * k * extents.inner + i % extents.inner;
        for (int64_t rank = 0; rank < k; rank++)
            out[rank * extents.inner] = sorted[rank];
    }
    memory_free(c, sorted);
    return true;
}

bool kernel_has_nan(hp_dtype dtype, const void *values, int64_t count) {
    int64_t reals = dtype == HP_COMPLEX64 ? 2 * count : count;
    for (int64_t i = 0; i < reals; i++)
        if (dtype == HP_FLOAT64 ? isnan(((const double *)values)[i])
                                : isnan(((const float *)values)[i]))
            return true;
    return false;
}

int64_t kernel_find_out_of_range(const int64_t *indices, int64_t count, int64_t limit,
                                 const int64_t *exempt) {
    /* Usually all are in range, which this first pass finds out without a branch. */
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++)
        signs |= (uint64_t)indices[i] | ((uint64_t)limit - 1 - (uint64_t)indices[i]);
    for (int64_t i = 0; signs > INT64_MAX && i < count; i++)
        if ((indices[i] < 0 || indices[i] >= limit) && !(exempt && indices[i] == *exempt))
            return i;
    return -1;
}

int64_t kernel_find_non_probability(const double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] < 0 || values[i] > 1)
            return i;
    return -1;
}

int64_t kernel_count_other_than(const int64_t *values, int64_t count, int64_t excluded) {
    int64_t others = 0;
    for (int64_t i = 0; i < count; i++)
        others += values[i] != excluded;
    return others;
}
