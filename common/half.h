/* Conversions between float32 and the 16-bit formats, bfloat16 and float16. Narrowing rounds to
 * nearest, ties to even. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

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

static inline float float16_to_float(uint16_t x) {
    uint32_t bits = x & (FLOAT16_SIGN - 1);
    float magnitude = float_from_bits((bits + FLOAT16_REBIAS) << FLOAT16_DROPPED_BITS);
    if (bits < FLOAT16_SMALLEST_NORMAL)
        magnitude = (float)bits * 0x1p-24F;
    if (bits >= FLOAT16_INFINITY)
        magnitude = bits == FLOAT16_INFINITY ? INFINITY : NAN;
    return x & FLOAT16_SIGN ? -magnitude : magnitude;
}

static inline uint16_t float16_from_float(float x) {
    uint32_t sign = signbit(x) ? FLOAT16_SIGN : 0;
    float magnitude = fabsf(x);
    if (isnan(x))
        return FLOAT16_QUIET_NAN;
    if (magnitude >= 0x1p16F)
        return (uint16_t)(sign | FLOAT16_INFINITY);
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24F));
    return (uint16_t)(sign |
                      (shift_rounding_to_even(float_to_bits(magnitude), FLOAT16_DROPPED_BITS) -
                       FLOAT16_REBIAS));
}
