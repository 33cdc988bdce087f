/* What the launchers of RoPE tell its kernels. */
#pragma once

#ifndef HP_GPU
#include <stdint.h>
#endif

/* So many threads share a row. They read a whole sector of memory at a time, and each has several
 * pairs to show for the divisions that find the row. */
enum { ROPE_ROW_THREADS = 8, ROPE_THREADS = 256 };

enum { ROPE_MAX_RANK = 8 };

/* A step along one dimension in each operand, in elements. */
typedef struct rope_strides {
    int64_t x;
    int64_t cosines;
    int64_t sines;
    int64_t out;
} rope_strides;

/* The dimensions before the last. */
typedef struct rope_rows {
    int64_t sizes[ROPE_MAX_RANK];
    rope_strides strides[ROPE_MAX_RANK];
    int64_t rank;
    int64_t count;
} rope_rows;
