/* A fixed-point number wide enough to add the squares of any floats without rounding. */
#pragma once

#include <stdint.h>

enum {
    EXACT_LOWEST_EXPONENT = -298, /* of the last bit of the smallest square */
    EXACT_DIGIT_BITS = 32,
    EXACT_DIGITS = 21,
    EXACT_WORDS = EXACT_DIGITS + 1 /* of an exact_sum */
};

/* A zeroed struct is 0. Digits carry only in exact_sum_carry, so sums can be added digit by digit,
 * as by an all-reduce: up to 2^31 of them between two such calls. */
typedef struct exact_sum {
    int64_t digits[EXACT_DIGITS]; /* the lowest first */
    int64_t not_finite;           /* how often a NaN or an infinity was met */
} exact_sum;

/* Adds term * 2^place, in units of the sum's last bit. */
static inline void exact_sum_add(exact_sum *sum, __uint128_t term, int place) {
    for (int i = place / EXACT_DIGIT_BITS; term > 0; i++, term >>= EXACT_DIGIT_BITS) {
        uint64_t shifted = (uint64_t)(uint32_t)term << place % EXACT_DIGIT_BITS;
        sum->digits[i] += (uint32_t)shifted;
        sum->digits[i + 1] += (int64_t)(shifted >> EXACT_DIGIT_BITS);
    }
}

/* Propagates the carries, after which equal sums have equal digits. */
static inline void exact_sum_carry(exact_sum *sum) {
    for (int i = 0; i + 1 < EXACT_DIGITS; i++) {
        sum->digits[i + 1] += sum->digits[i] >> EXACT_DIGIT_BITS;
        sum->digits[i] = (uint32_t)sum->digits[i];
    }
}

/* sum += other, with the carries propagated. */
static inline void exact_sum_merge(exact_sum *sum, const exact_sum *other) {
    for (int i = 0; i < EXACT_DIGITS; i++)
        sum->digits[i] += other->digits[i];
    sum->not_finite += other->not_finite;
    exact_sum_carry(sum);
}

/* Writes a sum as EXACT_WORDS doubles. Up to 2^21 such arrays add without rounding. */
static inline void exact_sum_to_doubles(exact_sum sum, double *words) {
    exact_sum_carry(&sum);
    for (int i = 0; i < EXACT_DIGITS; i++)
        words[i] = (double)sum.digits[i];
    words[EXACT_DIGITS] = sum.not_finite > 0;
}

static inline exact_sum exact_sum_from_doubles(const double *words) {
    exact_sum sum = {.not_finite = (int64_t)words[EXACT_DIGITS]};
    for (int i = 0; i < EXACT_DIGITS; i++)
        sum.digits[i] = (int64_t)words[i];
    return sum;
}
