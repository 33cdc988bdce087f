/* The fused multiply-add of floats in portable C, for CPUs that have no instruction for it.
 *
 * A double holds the product exactly. Rounding the sum to a double and then to a float is wrong
 * only where the first rounding lands halfway between two floats. There the sum is rounded to odd
 * instead, which makes the second rounding right. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef float quad __attribute__((vector_size(4 * sizeof(float))));

#ifdef FP_FAST_FMAF
static inline quad portable_fma(quad a, quad b, quad c) {
    for (int lane = 0; lane < 4; lane++)
        c[lane] = fmaf(a[lane], b[lane], c[lane]);
    return c;
}
#else
typedef uint32_t quad_bits __attribute__((vector_size(sizeof(quad))));
typedef int32_t quad_mask __attribute__((vector_size(sizeof(quad))));
typedef double quad_doubles __attribute__((vector_size(4 * sizeof(double))));
typedef double pair __attribute__((vector_size(2 * sizeof(double))));
typedef uint64_t pair_bits __attribute__((vector_size(sizeof(pair))));

/* x + y if that is exact, and otherwise whichever of its two neighbours has an odd last bit. */
static inline pair add_to_odd(pair x, pair y) {
    pair sum = x + y;
    pair y_taken = sum - x;
    pair error = (x - (sum - y_taken)) + (y - y_taken);
    pair_bits is_too_large = (pair_bits)(error * sum < 0) >> 63;
    pair_bits is_too_small = (pair_bits)(error * sum > 0) >> 63;
    return (pair)(((pair_bits)sum - is_too_large) | is_too_large | is_too_small);
}

/* Whether a sum lies halfway between two normal floats, or has been rounded to a subnormal one. */
static inline bool may_round_twice(const pair sums[2], quad rounded) {
    enum { DROPPED_BITS = (1 << 29) - 1, HALFWAY = 1 << 28, SMALLEST_NORMAL_BITS = 1 << 23 };
    quad_bits low = __builtin_shufflevector((quad_bits)sums[0], (quad_bits)sums[1], 0, 2, 4, 6);
    quad_mask magnitude = (quad_mask)rounded & INT32_MAX;
    pair_bits is_doubtful = (pair_bits)(((low & DROPPED_BITS) == HALFWAY) |
                                        ((magnitude > 0) & (magnitude <= SMALLEST_NORMAL_BITS)));
    return is_doubtful[0] | is_doubtful[1];
}

static inline void widen_quad(quad x, pair halves[2]) {
    quad_doubles wide = __builtin_convertvector(x, quad_doubles);
    halves[0] = (pair){wide[0], wide[1]};
    halves[1] = (pair){wide[2], wide[3]};
}

static inline quad narrow_pairs(const pair halves[2]) {
    quad_doubles wide = {halves[0][0], halves[0][1], halves[1][0], halves[1][1]};
    return __builtin_convertvector(wide, quad);
}

/* a * b + c, rounded once. Inlined, it would make the unrolled kernels ten times as large. */
__attribute__((noinline, unused)) static quad portable_fma(quad a, quad b, quad c) {
    pair left[2];
    pair right[2];
    pair addends[2];
    widen_quad(a, left);
    widen_quad(b, right);
    widen_quad(c, addends);
    pair products[] = {left[0] * right[0], left[1] * right[1]};
    pair sums[] = {products[0] + addends[0], products[1] + addends[1]};
    quad rounded = narrow_pairs(sums);
    if (__builtin_expect(!may_round_twice(sums, rounded), true))
        return rounded;
    return narrow_pairs(
        (pair[]){add_to_odd(products[0], addends[0]), add_to_odd(products[1], addends[1])});
}
#endif
