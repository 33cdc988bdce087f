/* Elementary functions of vectors, each within a few units in the last place. */
#pragma once

#include "kernels/vector/lane_sum.h"

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };

/* Horner's rule. The coefficients run from the highest power down. */
VEC_INLINE vec vec_polynomial(vec x, const float *coefficients, size_t count) {
    vec result = vec_of(coefficients[0]);
#pragma GCC unroll 8
    for (size_t i = 1; i < count; i++)
        result = vec_fma(result, x, vec_of(coefficients[i]));
    return result;
}

/* e^x = 2^n * e^r with |r| <= ln(2) / 2. It is zero below -87 and infinite above 88. */
VEC_INLINE vec vec_exp(vec x) {
    static const float TAYLOR[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                   1.0F / 6,    0.5F,       1,          1};
    const float ln2_high = (float)M_LN2;
    const float ln2_low = (float)(M_LN2 - ln2_high);
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    vec shifted = vec_fma(x, vec_of((float)M_LOG2E), vec_of(rounder));
    vec n = shifted - rounder;
    vec r = vec_fma(n, vec_of(-ln2_low), vec_fma(n, vec_of(-ln2_high), x));
    vec power = (vec)(((uvec)shifted + EXPONENT_BIAS) << MANTISSA_BITS);
    vec result = vec_polynomial(r, TAYLOR, COUNT_OF(TAYLOR)) * power;
    return vec_select(x < -87.0F, vec_of(0), vec_select(x > 88.0F, vec_of(INFINITY), result));
}

/* The logarithm of a positive normal x = 2^n * m, with m near 1.
 * It is n ln(2) + 2 atanh((m - 1) / (m + 1)). */
VEC_INLINE vec vec_log(vec x) {
    static const float ATANH[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2};
    ivec n = ((ivec)x - (ivec)vec_of((float)M_SQRT1_2)) >> MANTISSA_BITS;
    vec m = (vec)((uvec)x - ((uvec)n << MANTISSA_BITS));
    vec s = (m - 1) / (m + 1);
    return vec_fma(__builtin_convertvector(n, vec), vec_of((float)M_LN2),
                   s * vec_polynomial(s * s, ATANH, COUNT_OF(ATANH)));
}

/* The sine, for |x| <= pi / 2. */
VEC_INLINE vec vec_sin(vec x) {
    static const float TAYLOR[] = {-1.0F / 39916800.0F, 1.0F / 362880, -1.0F / 5040,
                                   1.0F / 120,          -1.0F / 6,     1};
    return x * vec_polynomial(x * x, TAYLOR, COUNT_OF(TAYLOR));
}

/* The sum of e^(x - shift) over `count` floats. */
VEC_INLINE float vec_total_exp_of(const float *x, int64_t count, float shift) {
    pairwise_sum total;
    pairwise_start(&total);
    for (int64_t first = 0; first < count; first += SUM_RUN) {
        lane_sum run = {0};
        FOR_EACH_VECTOR_OF_RUN (i, part, first, count)
            run.parts[part] += vec_first(vec_exp(vec_load(x + i, count - i) - shift), count - i, 0);
        pairwise_add(&total, lane_sum_total(run));
    }
    return pairwise_total(&total);
}
