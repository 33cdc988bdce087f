/* The version of the arithmetic that docs/arithmetic.md defines, and its rule for NaNs. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || \
    defined(__RECIPROCAL_MATH__)
#error "hpd's results are defined to the bit; build it without -ffast-math, -Ofast and their parts"
#endif

/* Raised by any change to the bits of a float32 or 16-bit result. Workers must agree on it. */
enum { ARITHMETIC_VERSION = 1 };

enum { FLOAT32_INFINITY_BITS = 0x7F800000, FLOAT32_NAN_BITS = 0x7FC00000 };

/* The bits of `x`, with one pattern for every NaN. CPUs differ in the sign and payload that they
 * give a NaN, so whatever hashes or compares the bits of results takes these. */
static inline uint32_t canonical_float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (bits & INT32_MAX) > FLOAT32_INFINITY_BITS ? FLOAT32_NAN_BITS : bits;
}
