/* The sine and the cosine of vectors, for any float. */
#pragma once

#include "kernels/vector/functions.h"

#ifdef HP_GPU
/* As much of common/math/two_over_pi.h as floats need: for `first` up to 192. */
CONSTANT uint64_t TWO_OVER_PI_WORDS[] = {0, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0,
                                         0xDB6295993C439041, 0xFE5163ABDEBBC561};

DEVICE uint64_t two_over_pi_digits(int first) {
    int word = (first + 63) / 64;
    int shift = (first + 63) % 64;
    return TWO_OVER_PI_WORDS[word] << shift | TWO_OVER_PI_WORDS[word + 1] >> 1 >> (63 - shift);
}
#else
#include "common/half.h"
#include "common/math/two_over_pi.h"
#endif

/* pi / 2 as the sum of three floats. */
#define HALF_PI_HIGH 0x1.921fb6p0F
#define HALF_PI_MIDDLE (-0x1.777a5cp-25F)
#define HALF_PI_LOW (-0x1.ee59dap-50F)

#define TWO_OVER_PI 0x1.45f306p-1F

/* From here on, three floats of pi / 2 are not enough. */
#define LARGE_ANGLE 0x1p20F

/* sin(r), for |r| <= pi / 2. */
VEC_INLINE vec vec_sin_near_zero(vec r) {
    VEC_TABLE float TAYLOR[] = {-1.0F / 39916800.0F, 1.0F / 362880, -1.0F / 5040, 1.0F / 120,
                                -1.0F / 6};
    vec square = r * r;
    return vec_fma(r * square, vec_polynomial(square, TAYLOR, COUNT_OF(TAYLOR)), r);
}

/* cos(r), for |r| a little over pi / 4 at most. */
VEC_INLINE vec vec_cos_near_zero(vec r) {
    VEC_TABLE float TAYLOR[] = {-1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1};
    return vec_polynomial(r * r, TAYLOR, COUNT_OF(TAYLOR));
}

/* Writes a large finite x > 0 as n * pi / 2 + r. It returns r, and gives n mod 4. The product
 * x * 2 / pi is formed in fixed point, without the digits that add multiples of 4. */
SCALAR_INLINE float reduce_large_angle(float x, uint32_t *quadrant) {
    uint32_t bits = float_to_bits(x);
    uint64_t significand = (bits & ((1U << MANTISSA_BITS) - 1)) | 1U << MANTISSA_BITS;
    int first = (int)(bits >> MANTISSA_BITS) - EXPONENT_BIAS - MANTISSA_BITS - 1;
    uint64_t turns = significand * two_over_pi_digits(first) +
                     (significand * (two_over_pi_digits(first + 64) >> 32) >> 32);
    *quadrant = (uint32_t)((turns + ((uint64_t)1 << 61)) >> 62);
    int64_t fraction = (int64_t)(turns << 2) >> 2;
    float high = (float)fraction;
    float low = (float)(fraction - (int64_t)high);
    return fmaf(high, HALF_PI_HIGH, fmaf(low, HALF_PI_HIGH, high * HALF_PI_MIDDLE)) * 0x1p-62F;
}

/* Writes x >= 0 as n * pi / 2 + r. It returns r, and gives n in the low bits of `quadrant`. */
VEC_INLINE vec vec_reduce_angle(vec x, uvec *quadrant) {
    vec shifted = vec_fma(x, vec_of(TWO_OVER_PI), vec_of(ROUNDER));
    vec n = shifted - ROUNDER;
    vec r = vec_fma(n, vec_of(-HALF_PI_HIGH), x);
    r = vec_fma(n, vec_of(-HALF_PI_MIDDLE), r);
    r = vec_fma(n, vec_of(-HALF_PI_LOW), r);
    *quadrant = vec_bits(shifted);
    ivec is_large = (x >= LARGE_ANGLE) & (x < INFINITY);
#ifdef HP_GPU
    return is_large ? reduce_large_angle(x, quadrant) : r;
#else
    if (__builtin_expect(!vec_any(is_large), true))
        return r;
    for (int lane = 0; lane < LANES; lane++) {
        if (!is_large[lane])
            continue;
        uint32_t exact_quadrant;
        r[lane] = reduce_large_angle(x[lane], &exact_quadrant);
        (*quadrant)[lane] = exact_quadrant;
    }
    return r;
#endif
}

VEC_INLINE void vec_sincos(vec x, vec *sine, vec *cosine) {
    uvec quadrant;
    vec r = vec_reduce_angle(vec_abs(x), &quadrant);
    vec s = vec_sin_near_zero(r);
    vec c = vec_cos_near_zero(r);
    ivec is_odd = (quadrant & 1) != 0;
    *sine =
        vec_flip_sign(vec_flip_sign(vec_select(is_odd, c, s), vec_from_bits(quadrant << 30)), x);
    *cosine = vec_flip_sign(vec_select(is_odd, s, c), vec_from_bits((quadrant + 1) << 30));
}

VEC_INLINE vec vec_sin(vec x) {
    vec sine;
    vec cosine;
    vec_sincos(x, &sine, &cosine);
    return sine;
}

VEC_INLINE vec vec_cos(vec x) {
    vec sine;
    vec cosine;
    vec_sincos(x, &sine, &cosine);
    return cosine;
}
