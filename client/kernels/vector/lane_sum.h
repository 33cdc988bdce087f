/* Sums along memory, in an order that does not depend on the vector's width.
 *
 * The terms are cut into runs of SUM_RUN. In a run, term i is added to lane i mod SUM_LANES, and
 * the lanes are added as a halving tree. The runs' totals are added pairwise. vec_sum_of shows the
 * loop, which a kernel copies to sum other terms, or several things in one pass. Beyond the last
 * element, a vector's terms must be zero: see vec_first. */
#pragma once

#include "kernels/math/pairwise_sum.h"
#include "kernels/vector/vec.h"

enum { SUM_LANES = 32, SUM_PARTS = SUM_LANES / LANES, SUM_RUN = 64 * SUM_LANES };

/* The lanes of one run, which start at zero. */
typedef struct lane_sum {
    vec parts[SUM_PARTS];
} lane_sum;

/* Runs the next statement for each vector of the run that starts at term `first`, of `count` terms
 * in all. `i` is the number of the vector's first term, and `part` its place in a lane_sum. */
// NOLINTBEGIN(bugprone-macro-parentheses): `i` and `part` are names that it declares
#define FOR_EACH_VECTOR_OF_RUN(i, part, first, count)                             \
    for (int64_t i##_row = (first), i##_end = min_i64((first) + SUM_RUN, count);  \
         i##_row < i##_end; i##_row += SUM_LANES)                                 \
    _Pragma("GCC unroll 8") for (int64_t part = 0, i = i##_row; part < SUM_PARTS; \
                                 part++, i += LANES) if (i < i##_end)
// NOLINTEND(bugprone-macro-parentheses)

/* Adds lane i + 16 to lane i, then lane i + 8, and so on down to lane 0. */
VEC_INLINE float lane_sum_total(lane_sum sum) {
#pragma GCC unroll 3
    for (int half = SUM_PARTS / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
        for (int part = 0; part < half; part++)
            sum.parts[part] += sum.parts[part + half];
    }
    vec lanes = sum.parts[0];
    typedef float four __attribute__((vector_size(4 * sizeof(float))));
    four quads[LANES / 4];
    memcpy(quads, &lanes, sizeof lanes);
#pragma GCC unroll 2
    for (int half = LANES / 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            quads[i] += quads[i + half];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

/* The sum of `count` floats. */
VEC_INLINE float vec_sum_of(const float *x, int64_t count) {
    pairwise_sum total;
    pairwise_start(&total);
    for (int64_t first = 0; first < count; first += SUM_RUN) {
        lane_sum run = {0};
        FOR_EACH_VECTOR_OF_RUN (i, part, first, count)
            run.parts[part] += vec_load(x + i, count - i);
        pairwise_add(&total, lane_sum_total(run));
    }
    return pairwise_total(&total);
}

/* The sum of x[i] * y[i], each added to its lane by a fused multiply-add. */
VEC_INLINE float vec_dot_of(const float *x, const float *y, int64_t count) {
    pairwise_sum total;
    pairwise_start(&total);
    for (int64_t first = 0; first < count; first += SUM_RUN) {
        lane_sum run = {0};
        FOR_EACH_VECTOR_OF_RUN (i, part, first, count)
            run.parts[part] =
                vec_fma(vec_load(x + i, count - i), vec_load(y + i, count - i), run.parts[part]);
        pairwise_add(&total, lane_sum_total(run));
    }
    return pairwise_total(&total);
}
