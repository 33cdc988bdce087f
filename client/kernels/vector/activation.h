/* The arithmetic of SiLU and GELU, for CPU and GPU kernels alike: x * sigmoid(u), with
 * u = x * (linear + cubic * x^2). */
#pragma once

#include "kernels/nn/factors.h"
#include "kernels/vector/functions.h"

/* A sigmoid below 2^-FLUSHED_BITS is zero, so that its products with gradients stay normal. */
enum { FLUSHED_BITS = 48 };

/* 1 / (1 + 2^t). With t = n + r, the polynomial interpolates (2^r - 1) / r at Chebyshev's nodes
 * from -1/2 to 1/2. */
VEC_INLINE vec vec_sigmoid_in_base_two(vec t) {
    VEC_TABLE float POWER[] = {0.000154531634F,
                               0.00133908633F,
                               0.00961808302F,
                               0.0555035695F,
                               0.240226507F,
                               0.693147182F,
                               1};
    const float rounder = ROUNDER + EXPONENT_BIAS;
    vec bounded = vec_max(t, vec_of(-FLUSHED_BITS));
    vec shifted = bounded + rounder;
    vec fraction = vec_polynomial(bounded - (shifted - rounder), POWER, COUNT_OF(POWER));
    vec sigmoid =
        1 / vec_fma(fraction, vec_from_bits(vec_bits(shifted) << MANTISSA_BITS), vec_of(1));
    return vec_select(t > (float)FLUSHED_BITS, vec_of(0), sigmoid);
}

/* base + square * x^2. A `square` of 0 is left out, as it would make NaN of an infinite x. */
VEC_INLINE vec vec_quadratic(vec x, float base, float square) {
    return square == 0 ? vec_of(base) : vec_fma(x * x, vec_of(square), vec_of(base));
}

/* sigmoid(u). The activation is x times that. */
VEC_INLINE vec vec_activation_sigmoid(activation_factors k, vec x) {
    return vec_sigmoid_in_base_two(x * vec_quadratic(x, k.linear, k.cubic));
}

/* The activation's derivative at x, where its sigmoid is `s`. */
VEC_INLINE vec vec_activation_slope(activation_factors k, vec x, vec s) {
    return vec_fma(x * s * (1 - s), vec_quadratic(x, k.slope_constant, k.slope_square), s);
}
