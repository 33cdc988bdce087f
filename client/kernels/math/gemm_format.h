/* The formats in which a GEMM reads a matrix. The host and the GPUs' kernels share this file. */
#pragma once

#include <stdint.h>

enum { GEMM_CHAIN = 256 }; /* the steps of the depth that are summed on their own; see gemm.h */

/* How an operand's elements are stored. Each widens to float32 exactly. */
typedef enum gemm_format {
    GEMM_NATIVE, /* the product's dtype, and the only format for float64 */
    GEMM_BFLOAT16,
    GEMM_FLOAT16,
    /* The blocks below, only for `b`. They lie along the dimension whose stride is 1, and the other
     * strides are multiples of QUANTIZED_BLOCK. */
    GEMM_Q8_0,
    GEMM_Q4_0
} gemm_format;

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
