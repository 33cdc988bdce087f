/* Quantizes blocks of 32 values, each by a scale that its extreme value sets. */
#include "kernels/math/quantize.h"

#include <string.h>

#include "common/half.h"

enum { LARGEST_NIBBLE = 15, NIBBLE_BITS = 4, NIBBLE_ZERO = 8 };

/* As integers, magnitudes have their own order, with NaNs last, and the loop can be vectorized. */
static int32_t magnitude_bits(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

float kernel_largest_magnitude(const float *values, int64_t count) {
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = magnitude_bits(values[i]) > largest ? magnitude_bits(values[i]) : largest;
    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

float kernel_extreme_value(const float *values, int64_t count) {
    int32_t largest = magnitude_bits(kernel_largest_magnitude(values, count));
    for (int64_t i = 0; i < count; i++)
        if (magnitude_bits(values[i]) == largest)
            return values[i];
    return 0;
}

/* As roundf, without a call. Adding a whole half would carry the float just below it up to 1. */
static int8_t round_half_away(float value) {
    return (int8_t)(value + copysignf(0x1.fffffep-2F, value));
}

/* A scale that is too small to invert is 0 as a float16, so its block's integers do not matter. */
static float invert(float scale) {
    return isnormal(scale) ? 1 / scale : 0;
}

void kernel_quantize_q8_0(const float *restrict values, int64_t count, q8_0_block *out) {
    for (q8_0_block *block = out; block < out + count; block++, values += QUANTIZED_BLOCK) {
        float scale = kernel_largest_magnitude(values, QUANTIZED_BLOCK) / INT8_MAX;
        float inverse = invert(scale);
        block->scale = float16_from_float(scale);
        for (int i = 0; i < QUANTIZED_BLOCK; i++)
            block->values[i] = round_half_away(values[i] * inverse);
    }
}

static int round_to_nibble(float scaled) {
    int nibble = (int)(scaled + (NIBBLE_ZERO + 0.5F));
    return nibble < LARGEST_NIBBLE ? nibble : LARGEST_NIBBLE;
}

/* The extreme value becomes -8, the end of the range that has no opposite. */
void kernel_quantize_q4_0(const float *restrict values, int64_t count, q4_0_block *out) {
    for (q4_0_block *block = out; block < out + count; block++, values += QUANTIZED_BLOCK) {
        float scale = kernel_extreme_value(values, QUANTIZED_BLOCK) / -NIBBLE_ZERO;
        float inverse = invert(scale);
        const float *second_half = values + QUANTIZED_BLOCK / 2;
        block->scale = float16_from_float(scale);
        for (int i = 0; i < QUANTIZED_BLOCK / 2; i++)
            block->nibbles[i] = (uint8_t)(round_to_nibble(values[i] * inverse) |
                                          round_to_nibble(second_half[i] * inverse) << NIBBLE_BITS);
    }
}

void kernel_dequantize_q8_0(const q8_0_block *restrict block, float *restrict values) {
    float scale = float16_to_float(block->scale);
    for (int i = 0; i < QUANTIZED_BLOCK; i++)
        values[i] = (float)block->values[i] * scale;
}

void kernel_dequantize_q4_0(const q4_0_block *restrict block, float *restrict values) {
    float scale = float16_to_float(block->scale);
    float *second_half = values + QUANTIZED_BLOCK / 2;
    for (int i = 0; i < QUANTIZED_BLOCK / 2; i++) {
        values[i] = (float)((block->nibbles[i] & LARGEST_NIBBLE) - NIBBLE_ZERO) * scale;
        second_half[i] = (float)((block->nibbles[i] >> NIBBLE_BITS) - NIBBLE_ZERO) * scale;
    }
}
