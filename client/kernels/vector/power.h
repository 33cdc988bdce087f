/* The power of vectors, as e^(y log x). The exponential turns the absolute error of its argument
 * into a relative one, so the logarithm is carried in pairs of floats. */
#pragma once

#include "kernels/vector/functions.h"

/* Numbers of about 48 bits, each the sum of `high` and a much smaller `low`. */
typedef struct vec_pair {
    vec high;
    vec low;
} vec_pair;

VEC_INLINE vec_pair vec_pair_of(vec high, vec low) {
    vec_pair sum;
    sum.high = high;
    sum.low = low;
    return sum;
}

VEC_INLINE vec_pair vec_pair_from(vec x) {
    return vec_pair_of(x, vec_of(0));
}

/* a + b, where a is zero or has at least the exponent of b. */
VEC_INLINE vec_pair vec_pair_add(vec_pair a, vec_pair b) {
    vec high = a.high + b.high;
    return vec_pair_of(high, (b.high - (high - a.high)) + (a.low + b.low));
}

VEC_INLINE vec_pair vec_pair_multiply(vec_pair a, vec_pair b) {
    vec high = a.high * b.high;
    vec error = vec_fma(a.high, b.high, -high);
    return vec_pair_of(high, vec_fma(a.high, b.low, vec_fma(a.low, b.high, error)));
}

/* log(x) = n ln(2) + s * (2 + s^2 * (2/3 + s^2 * ...)), with s = f / (2 + f), for a finite x > 0.
 */
VEC_INLINE vec_pair vec_pair_log(vec x) {
    VEC_TABLE float ATANH[] = {2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5};
    const vec_pair two_thirds = vec_pair_of(vec_of(0x1.555556p-1F), vec_of(-0x1.555556p-26F));
    const vec_pair ln2 = vec_pair_of(vec_of(LN2_HIGH), vec_of(LN2_LOW));
    vec n;
    vec f = vec_reduce_to_one(x, &n);
    vec_pair s = vec_pair_from(f / (2 + f));
    s.low = vec_fma(-s.high, f, f - 2 * s.high) / (2 + f);
    vec_pair square = vec_pair_multiply(s, s);
    vec_pair series =
        vec_pair_from(square.high * vec_polynomial(square.high, ATANH, COUNT_OF(ATANH)));
    series = vec_pair_multiply(square, vec_pair_add(two_thirds, series));
    series = vec_pair_multiply(s, vec_pair_add(vec_pair_from(vec_of(2)), series));
    return vec_pair_add(vec_pair_multiply(vec_pair_from(n), ln2), series);
}

/* e^x, for |x| <= 110. Only its last addition has an error of any size, so a result that a float
 * can hold comes out exactly. */
VEC_INLINE vec vec_pair_exp(vec_pair x) {
    vec shifted = vec_fma(x.high, vec_of(LOG2_OF_E), vec_of(ROUNDER));
    vec n = shifted - ROUNDER;
    vec r = vec_fma(n, vec_of(-LN2_HIGH), x.high);
    vec r_low = vec_fma(n, vec_of(-LN2_LOW), x.low);
    vec rounded = r + r_low;
    vec_pair rest = vec_pair_of(r, vec_fma(rounded * rounded, vec_exp_tail(rounded), r_low));
    vec_pair sum = vec_pair_add(vec_pair_from(vec_of(1)), rest);
    return vec_scale(sum.high + sum.low, (ivec)(vec_bits(shifted) - vec_bits(vec_of(ROUNDER))));
}

/* Whether each lane of x >= 0 is a whole number or infinite. */
VEC_INLINE ivec vec_is_whole(vec x) {
    const float all_whole = 1 << MANTISSA_BITS;
    return (x >= all_whole) | ((x + all_whole) - all_whole == x);
}

/* x^y, with the special cases of C's pow. A square is x * x. */
VEC_INLINE vec vec_pow(vec x, vec y) {
    vec size = vec_abs(x);
    vec_pair logarithm = vec_pair_log(size);
    logarithm.high = vec_with_log_limits(size, logarithm.high);
    vec_pair product = vec_pair_multiply(logarithm, vec_pair_from(y));
    vec limit = vec_select(product.high < 0, vec_of(0), product.high * INFINITY);
    vec result = vec_select(vec_abs(product.high) <= 110, vec_pair_exp(product), limit);
    result = vec_select((size == 1) & (vec_abs(y) == INFINITY), vec_of(1), result);

    ivec is_whole = vec_is_whole(vec_abs(y));
    ivec is_odd = is_whole & vec_not(vec_is_whole(vec_abs(y) * 0.5F));
    result = vec_select(is_odd, vec_flip_sign(result, x), result);
    result = vec_select(vec_not(is_whole) & (x < 0) & (size < INFINITY), vec_of(NAN), result);
    result = vec_select(y == 2, x * x, result);
    return vec_select((y == 0) | (x == 1), vec_of(1), result);
}
