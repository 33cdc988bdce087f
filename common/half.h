/* Conversions between float32 and the 16-bit formats, bfloat16 and float16. Narrowing rounds to
 * nearest, ties to even. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/arithmetic.h"

enum {
    BFLOAT16_QUIET_NAN = 0x7FC0,
    FLOAT16_SIGN = 0x8000,
    FLOAT16_INFINITY = 0x7C00,
    FLOAT16_QUIET_NAN = 0x7E00,
    FLOAT16_SMALLEST_NORMAL = 0x0400,
    FLOAT16_DROPPED_BITS = 13,        /* of a float32's mantissa */
    FLOAT16_REBIAS = (127 - 15) << 10 /* between the two exponents, in float16's position */
};

static inline uint32_t float_to_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint32_t shift_rounding_to_even(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static inline float bfloat16_to_float(uint16_t x) {
    return float_from_bits((uint32_t)x << 16);
}

static inline uint16_t bfloat16_from_float(float x) {
    return isnan(x) ? BFLOAT16_QUIET_NAN : (uint16_t)shift_rounding_to_even(float_to_bits(x), 16);
}

/* `yes` or `no`, in a form that a compiler does not turn into a branch. */
static inline uint32_t select_bits(bool condition, uint32_t yes, uint32_t no) {
    uint32_t mask = -(uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

static inline float float16_to_float(uint16_t x) {
    int32_t magnitude = x & (FLOAT16_SIGN - 1);
    uint32_t normal = (uint32_t)(magnitude + FLOAT16_REBIAS) << FLOAT16_DROPPED_BITS;
    uint32_t subnormal = float_to_bits((float)magnitude * 0x1p-24F);
    uint32_t bits = select_bits(magnitude < FLOAT16_SMALLEST_NORMAL, subnormal, normal);
    bits = select_bits(magnitude == FLOAT16_INFINITY, FLOAT32_INFINITY_BITS, bits);
    bits = select_bits(magnitude > FLOAT16_INFINITY, FLOAT32_NAN_BITS, bits);
    return float_from_bits(bits | (uint32_t)(x & FLOAT16_SIGN) << 16);
}

static inline uint16_t float16_from_float(float x) {
    float magnitude = fabsf(x);
    uint32_t normal =
        shift_rounding_to_even(float_to_bits(magnitude), FLOAT16_DROPPED_BITS) - FLOAT16_REBIAS;
    /* The last place of 1/2 is the smallest subnormal, so the addition does the rounding. */
    uint32_t subnormal = float_to_bits(magnitude + 0.5F) - float_to_bits(0.5F);
    uint32_t bits = select_bits(magnitude < 0x1p-14F, subnormal, normal);
    bits = select_bits(magnitude >= 0x1p16F, FLOAT16_INFINITY, bits);
    bits |= float_to_bits(x) >> 16 & FLOAT16_SIGN;
    return (uint16_t)select_bits(isnan(x), FLOAT16_QUIET_NAN, bits);
}
