/* Quantizes float32 to ggml's block formats, with the bits of its reference implementation. */
#pragma once

#include <stdint.h>

enum { QUANTIZED_BLOCK = 32 };

/* A value is `scale`, a float16, times its integer. */
typedef struct q8_0_block {
    uint16_t scale;
    int8_t values[QUANTIZED_BLOCK];
} q8_0_block;

/* A value is `scale` times its nibble less 8. The low nibbles are the first half of the block. */
typedef struct q4_0_block {
    uint16_t scale;
    uint8_t nibbles[QUANTIZED_BLOCK / 2];
} q4_0_block;

/* Both quantize `count` blocks of finite values. */
void kernel_quantize_q8_0(const float *values, int64_t count, q8_0_block *out);
void kernel_quantize_q4_0(const float *values, int64_t count, q4_0_block *out);

/* Both give the QUANTIZED_BLOCK values of one block, which float32 holds exactly. */
void kernel_dequantize_q8_0(const q8_0_block *block, float *values);
void kernel_dequantize_q4_0(const q4_0_block *block, float *values);

/* The largest of the magnitudes, or NaN if a value is NaN. */
float kernel_largest_magnitude(const float *values, int64_t count);

/* The first of the values with the largest magnitude, or NaN if one is NaN. */
float kernel_extreme_value(const float *values, int64_t count);
