/* Quantizes float32 to ggml's block formats, with the bits of its reference implementation. */
#pragma once

#include "kernels/math/gemm_format.h"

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
