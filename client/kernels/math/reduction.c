/* Cuts sums into pieces for the thread pool, and has the loops of those that no family has. */
#include "kernels/math/reduction.h"

#include "common/dtype.h"
#include "common/macros.h"
#include "common/reduce/reduce.h"
#include "device/gpu.h"
#include "kernels/family.h"
#include "kernels/math/elementwise.h"
#include "runtime/grain.h"

enum { FEWEST_COLUMNS = 256 }; /* in a piece, so that each row it reads is a few cache lines */

/* The elements are unsigned here, so that overflow wraps. */
static void sum_integers(const void *arguments, piece part) {
    const sum_arguments *a = arguments;
    for (int64_t i = part.begin; i < part.end; i++) {
        const uint64_t *first =
            (const uint64_t *)a->x + i / a->inner * a->length * a->inner + i % a->inner;
        uint64_t total = 0;
        for (int64_t k = 0; k < a->length; k++)
            total += first[k * a->inner];
        ((uint64_t *)a->out)[i] = total;
    }
}

void kernel_sum(hp_ctx *c, hp_dtype dtype, const void *x, void *out, dim_extents extents) {
    if (gpu_current(c)) {
        gpu_sum(c, dtype, x, out, extents);
        return;
    }
    /* A complex number is two floats that are summed apart. */
    int64_t inner = dtype == HP_COMPLEX64 ? 2 * extents.inner : extents.inner;
    sum_arguments a = {.x = x, .out = out, .length = extents.length, .inner = inner};
    pool_task *task = dtype == HP_INT64 ? sum_integers : kernels_for(c, dtype)->sum;
    int64_t count = extents.outer * inner;
    int64_t grain = max_i64(grain_spread(count, extents.length), inner > 1 ? FEWEST_COLUMNS : 1);
    pool_for(c, task, &a, count, grain);
}

void kernel_sum_partials(hp_ctx *c, hp_dtype dtype, const void *partials, void *out, int64_t pieces,
                         int64_t count) {
    kernel_sum(c, dtype, partials, out,
               (dim_extents){.outer = 1, .length = pieces, .inner = count});
}

typedef struct accumulate_arguments {
    hp_dtype dtype;
    char *sum;
    const char *term;
} accumulate_arguments;

static void add_term(const void *arguments, piece part) {
    const accumulate_arguments *a = arguments;
    size_t skipped = (size_t)part.begin * dtype_size(a->dtype);
    reduce_add(a->dtype, a->sum + skipped, a->term + skipped, (size_t)(part.end - part.begin));
}

static void accumulate_by_map(hp_ctx *c, hp_dtype dtype, void *sum, const void *term,
                              int64_t count) {
    map_array sums = {.data = sum, .dtype = dtype, .strides = {1}};
    map_array terms = {.data = (void *)term, .dtype = dtype, .strides = {1}};
    map_run(c, &(map){.loops = &add_loops,
                      .loop_dtype = dtype,
                      .input_count = 2,
                      .rank = 1,
                      .sizes = {count},
                      .arrays = {sums, sums, terms}});
}

void kernel_accumulate(hp_ctx *c, hp_dtype dtype, void *sum, const void *term, int64_t count) {
    if (gpu_current(c)) {
        accumulate_by_map(c, dtype, sum, term, count);
        return;
    }
    accumulate_arguments a = {.dtype = dtype, .sum = sum, .term = term};
    pool_for(c, add_term, &a, count, grain_spread(count, 1));
}

/* Sklansky's scan, which makes each result the pairwise sum of its terms: at each level, the later
 * half of a block takes the total of the earlier half. Terms lie `step` apart. */
static void scan_floats(float *first, int64_t length, int64_t step, int64_t inner) {
    for (int64_t half = 1; half < length; half *= 2)
        for (int64_t middle = half; middle < length; middle += 2 * half)
            for (int64_t k = middle; k < min_i64(middle + half, length); k++)
                for (int64_t i = 0; i < inner; i++)
                    first[k * step + i] += first[(middle - 1) * step + i];
}

/* Integers wrap, and doubles are accurate enough in order. */
static void scan_in_order(hp_dtype dtype, void *values, dim_extents extents, bool reversed) {
    int64_t count = extents.outer * extents.length * extents.inner;
    for (int64_t step = 0; step < count; step++) {
        if (step / extents.inner % extents.length == 0)
            continue;
        int64_t at = reversed ? count - 1 - step : step;
        int64_t before = reversed ? at + extents.inner : at - extents.inner;
        if (dtype == HP_INT64)
            ((uint64_t *)values)[at] += ((uint64_t *)values)[before];
        else
            ((double *)values)[at] += ((double *)values)[before];
    }
}

void kernel_cumsum(hp_dtype dtype, void *values, dim_extents extents, bool reversed) {
    if (dtype != HP_FLOAT32) {
        scan_in_order(dtype, values, extents, reversed);
        return;
    }
    int64_t block = extents.length * extents.inner;
    for (int64_t start = 0; start < extents.outer * block; start += block)
        scan_floats((float *)values + start + (reversed ? block - extents.inner : 0),
                    extents.length, reversed ? -extents.inner : extents.inner, extents.inner);
}
