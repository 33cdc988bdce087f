/* Quantizes blocks of 32 values, each by a scale that its extreme value sets. */
#include "kernels/math/quantize.h"

#include "common/half.h"

enum { LARGEST_NIBBLE = 15, NIBBLE_BITS = 4, NIBBLE_ZERO = 8 };

float kernel_extreme_value(const float *values, int64_t count) {
    float extreme = count > 0 ? values[0] : 0;
    for (int64_t i = 1; i < count; i++)
        if (fabsf(values[i]) > fabsf(extreme) || isnan(values[i]))
            extreme = values[i];
    return extreme;
}

/* A scale that is too small to invert is 0 as a float16, so its block's integers do not matter. */
static float invert(float scale) {
    return isnormal(scale) ? 1 / scale : 0;
}

void kernel_quantize_q8_0(const float *values, int64_t count, q8_0_block *out) {
    for (q8_0_block *block = out; block < out + count; block++, values += QUANTIZED_BLOCK) {
        float scale = fabsf(kernel_extreme_value(values, QUANTIZED_BLOCK)) / INT8_MAX;
        float inverse = invert(scale);
        block->scale = float16_from_float(scale);
        for (int i = 0; i < QUANTIZED_BLOCK; i++)
            block->values[i] = (int8_t)roundf(values[i] * inverse);
    }
}

static unsigned round_to_nibble(float scaled) {
    unsigned nibble = (unsigned)(scaled + (NIBBLE_ZERO + 0.5F));
    return nibble < LARGEST_NIBBLE ? nibble : LARGEST_NIBBLE;
}

/* The extreme value becomes -8, the end of the range that has no opposite. */
void kernel_quantize_q4_0(const float *values, int64_t count, q4_0_block *out) {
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
