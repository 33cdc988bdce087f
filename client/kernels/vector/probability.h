/* The exponential inside a softmax whose results are multiplied further: attention's and the
 * cross-entropy's. */
#pragma once

#include "kernels/vector/functions.h"

/* e^x = 2^n * 2^r for x <= 0, with |r| <= 1/2. It is zero below -40, so that products with it stay
 * far from subnormal numbers.
 *
 * The polynomial has the least relative error for 2^r among those of degree 5 that are 1 at 0. It
 * was fitted by Lawson's reweighted least squares, on 4,001 points. */
VEC_INLINE vec vec_probability(vec x) {
    VEC_TABLE float POWER_OF_TWO[] = {0x1.5bba18p-10F, 0x1.3cea88p-7F, 0x1.c6b752p-5F,
                                      0x1.ebf9bcp-3F,  0x1.62e42ap-1F, 1};
    const float rounder = 0x1.8p23F + EXPONENT_BIAS; /* it leaves n's exponent in the low bits */
    vec shifted = vec_fma(x, vec_of(LOG2_OF_E), vec_of(rounder));
    vec r = vec_fma(x, vec_of(LOG2_OF_E), rounder - shifted);
    vec power = vec_from_bits(vec_bits(shifted) << MANTISSA_BITS);
    vec result = vec_polynomial(r, POWER_OF_TWO, COUNT_OF(POWER_OF_TWO)) * power;
    return vec_zero_where(x < -40.0F, result);
}
