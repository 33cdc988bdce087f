/* The exponential and the logarithm of vectors, and the functions that follow from them. They take
 * any float, and docs/arithmetic.md gives their errors.
 *
 * GPU kernels include this header and those built on it, with a `vec` of one lane. So they keep to
 * what C, OpenCL C and CUDA share: no doubles, no casts between floats and integers, and no use of
 * a comparison's value but through `&`, `|` and the functions of vec.h. */
#pragma once

#ifdef HP_GPU
#include "kernels/vector/one_lane.cl"
#else
#include <float.h>

#include "kernels/vector/vec.h"
#endif

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };

/* ln(2) as the sum of two floats. */
#define LN2_HIGH 0x1.62e43p-1F
#define LN2_LOW (-0x1.05c61p-29F)

#define LOG2_OF_E 0x1.715476p0F
#define SQRT_OF_HALF 0x1.6a09e6p-1F

/* Adding this to a float below 2^22 leaves the nearest integer in the low bits. */
#define ROUNDER 0x1.8p23F

/* Flips the sign of x where `by` has its sign bit set. */
VEC_INLINE vec vec_flip_sign(vec x, vec by) {
    return vec_from_bits(vec_bits(x) ^ (vec_bits(by) & 0x80000000U));
}

/* A NaN stays a NaN. */
VEC_INLINE vec vec_clamp(vec x, float least, float most) {
    return vec_min(vec_max(x, vec_of(least)), vec_of(most));
}

/* 2^n, for n from -126 to 127. */
VEC_INLINE vec vec_power_of_two(ivec n) {
    return vec_from_bits(((uvec)n + EXPONENT_BIAS) << MANTISSA_BITS);
}

/* x * 2^n, for an x near 1 and |n| <= 200. It rounds only if the result is not normal. */
VEC_INLINE vec vec_scale(vec x, ivec n) {
    return x * vec_power_of_two(n >> 1) * vec_power_of_two((ivec)((uvec)n - (uvec)(n >> 1)));
}

/* Horner's rule. The coefficients run from the highest power down. */
VEC_INLINE vec vec_polynomial(vec x, const float *coefficients, size_t count) {
    vec result = vec_of(coefficients[0]);
    VEC_UNROLL
    for (size_t i = 1; i < count; i++)
        result = vec_fma(result, x, vec_of(coefficients[i]));
    return result;
}

/* ---- Exponentials ---- */

/* Writes x as n ln(2) + r, with |r| <= ln(2) / 2, and returns r. */
VEC_INLINE vec vec_reduce_by_ln2(vec x, ivec *n) {
    vec shifted = vec_fma(x, vec_of(LOG2_OF_E), vec_of(ROUNDER));
    vec whole = shifted - ROUNDER;
    *n = (ivec)(vec_bits(shifted) - vec_bits(vec_of(ROUNDER)));
    return vec_fma(whole, vec_of(-LN2_LOW), vec_fma(whole, vec_of(-LN2_HIGH), x));
}

/* e^r, for |r| <= ln(2) / 2. */
VEC_INLINE vec vec_exp_near_zero(vec r) {
    VEC_TABLE float TAYLOR[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                1.0F / 6,    0.5F,       1,          1};
    return vec_polynomial(r, TAYLOR, COUNT_OF(TAYLOR));
}

/* (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2. */
VEC_INLINE vec vec_exp_tail(vec r) {
    VEC_TABLE float TAYLOR[] = {1.0F / 40320, 1.0F / 5040, 1.0F / 720, 1.0F / 120,
                                1.0F / 24,    1.0F / 6,    0.5F};
    return vec_polynomial(r, TAYLOR, COUNT_OF(TAYLOR));
}

/* The e^x of the fused kernels. It is zero below -87, so never subnormal, and infinite above 88. */
VEC_INLINE vec vec_exp(vec x) {
    ivec n;
    vec r = vec_reduce_by_ln2(x, &n);
    vec result = vec_exp_near_zero(r) * vec_power_of_two(n);
    return vec_select(x < -87.0F, vec_of(0), vec_select(x > 88.0F, vec_of(INFINITY), result));
}

/* e^x down to the subnormals and up to the largest float. From -87 to 88 it equals vec_exp. */
VEC_INLINE vec vec_exp_unflushed(vec x) {
    ivec underflows = x < -104.0F; /* left out, since even a product that gives zero is slow */
    ivec n;
    vec r = vec_reduce_by_ln2(vec_clamp(vec_select(underflows, vec_of(0), x), -104, 89), &n);
    return vec_select(underflows, vec_of(0), vec_scale(vec_exp_near_zero(r), n));
}

/* e^x - 1 = 2 * (2^(n - 1) * (e^r - 1) + 2^(n - 1) - 1/2). It is halved so that n may be 128. */
VEC_INLINE vec vec_expm1(vec x) {
    ivec is_tiny = vec_abs(x) < 0x1p-25F;
    ivec n;
    vec r = vec_reduce_by_ln2(vec_clamp(vec_select(is_tiny, vec_of(0), x), -18, 89), &n);
    vec power = vec_power_of_two((ivec)((uvec)n - 1));
    vec halved = vec_fma(vec_fma(r * r, vec_exp_tail(r), r), power, power - 0.5F);
    return vec_select(is_tiny, x, halved + halved);
}

/* tanh(x) = t / (t + 2), with t = e^(2x) - 1. */
VEC_INLINE vec vec_tanh(vec x) {
    vec t = vec_expm1(2 * vec_clamp(vec_abs(x), 0, 10));
    return vec_flip_sign(t / (t + 2), x);
}

/* 1 / (1 + e^-x), in a form that cannot overflow. */
VEC_INLINE vec vec_sigmoid(vec x) {
    vec e = vec_exp_unflushed(-vec_abs(x));
    return vec_select(x < 0, e, vec_of(1)) / (1 + e);
}

/* The polynomials interpolate at Chebyshev's nodes: NEAR, erf(x) / x - 1 in x^2 from 0 to 1, and
 * FAR, log(1 - erf(x)) in x - 1 from 0 to 3. */
VEC_INLINE vec vec_erf(vec x) {
    VEC_TABLE float NEAR[] = {7.87587487e-05F, -0.00080168643F, 0.00518908724F, -0.0268542115F,
                              0.112835944F,    -0.37612626F,    0.128379166F};
    VEC_TABLE float FAR[] = {1.6371514e-06F,  -3.29608301e-05F, 0.000320239575F,
                             -0.00205430086F, 0.0100778081F,    -0.041575741F,
                             -0.84310472F,    -2.63896775F,     -1.84960556F};
    vec size = vec_clamp(vec_abs(x), 0, 4);
    vec near = vec_fma(size, vec_polynomial(size * size, NEAR, COUNT_OF(NEAR)), size);
    vec far = 1 - vec_exp(vec_polynomial(size - 1, FAR, COUNT_OF(FAR)));
    return vec_flip_sign(vec_select(size < 1, near, far), x);
}

/* ---- Logarithms ---- */

/* Writes a finite x > 0 as 2^n * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2), and returns f. */
VEC_INLINE vec vec_reduce_to_one(vec x, vec *n) {
    ivec is_subnormal = x < FLT_MIN;
    uvec bits = vec_bits(x * vec_select(is_subnormal, vec_of(1 << MANTISSA_BITS), vec_of(1)));
    ivec exponent = (ivec)(bits - vec_bits(vec_of(SQRT_OF_HALF))) >> MANTISSA_BITS;
    *n = vec_from_integers(exponent - vec_integer_where(is_subnormal, MANTISSA_BITS));
    return vec_from_bits(bits - ((uvec)exponent << MANTISSA_BITS)) - 1;
}

/* Replaces a logarithm where x is zero, negative, infinite or NaN. */
VEC_INLINE vec vec_with_log_limits(vec x, vec logarithm) {
    vec limit = vec_select(x == 0, vec_of(-INFINITY), vec_select(x < 0, vec_of(NAN), x));
    return vec_select((x > 0) & (x < INFINITY), logarithm, limit);
}

/* log(x) + nudge, for a nudge below the last place of 1. With s = f / (2 + f), the logarithm of
 * 1 + f is 2 atanh(s), whose first term 2s equals f - s * f. So the rounding of s hardly matters.
 */
VEC_INLINE vec vec_log_plus(vec x, vec nudge) {
    VEC_TABLE float ATANH[] = {2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
    vec n;
    vec f = vec_reduce_to_one(x, &n);
    vec s = f / (2 + f);
    vec square = s * s;
    vec slope = vec_fma(square, vec_polynomial(square, ATANH, COUNT_OF(ATANH)), -f);
    vec rest = vec_fma(s, slope, vec_fma(n, vec_of(LN2_LOW), nudge));
    return vec_with_log_limits(x, vec_fma(n, vec_of(LN2_HIGH), f + rest));
}

VEC_INLINE vec vec_log(vec x) {
    return vec_log_plus(x, vec_of(0));
}

/* log(1 + x), corrected for what the rounding of 1 + x loses. */
VEC_INLINE vec vec_log1p(vec x) {
    vec sum = 1 + x;
    return vec_select(sum == 1, x, vec_log_plus(sum, (x - (sum - 1)) / sum));
}
