/* A fixed-point number wide enough to add the squares of any floats without rounding. */
#pragma once

#include <stdint.h>
#include <string.h>

enum {
    EXACT_LOWEST_EXPONENT = -298, /* of the last bit of the smallest square */
    EXACT_DIGIT_BITS = 32,
    EXACT_DIGITS = 21
};

/* A zeroed struct is 0. Digits carry only in exact_sum_carry, so sums can be added digit by digit,
 * as by an all-reduce: up to 2^31 of them between two such calls. */
typedef struct exact_sum {
    int64_t digits[EXACT_DIGITS]; /* the lowest first */
    int64_t not_finite;           /* how often a NaN or an infinity was met */
} exact_sum;

/* Adds a term that is a finite multiple of 2^EXACT_LOWEST_EXPONENT, and below 2^300. */
static inline void exact_sum_add(exact_sum *sum, double term) {
    enum { FRACTION_BITS = 52, EXPONENT_MASK = 0x7FF, BIAS = 1023 };
    if (term == 0)
        return;
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    uint64_t mantissa = (bits & ((1ULL << FRACTION_BITS) - 1)) | 1ULL << FRACTION_BITS;
    int place =
        (int)(bits >> FRACTION_BITS & EXPONENT_MASK) - BIAS - FRACTION_BITS - EXACT_LOWEST_EXPONENT;
    if (place < 0) {
        mantissa >>= -place;
        place = 0;
    }
    __uint128_t rest = (__uint128_t)mantissa << place % EXACT_DIGIT_BITS;
    for (int i = place / EXACT_DIGIT_BITS; rest > 0; i++, rest >>= EXACT_DIGIT_BITS)
        sum->digits[i] += (term < 0 ? -1 : 1) * (int64_t)(uint32_t)rest;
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
