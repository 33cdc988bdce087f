/* Converts rows of float32 to and from the formats in which a GEMM can read a matrix. */
#pragma once

#include "kernels/math/gemm.h"

/* The bytes of a row of `length` elements. A row of blocks is filled up to a whole number of them.
 */
int64_t row_format_bytes(gemm_format format, int64_t length);

/* The stride from one such row to the next, as a GEMM counts it. */
int64_t row_format_stride(gemm_format format, int64_t length);

/* Rounds `length` values to a row of `format`, with zeros in the rest of its last block. False if
 * the format has blocks and a value is beyond float16, as their scales must not be. */
bool kernel_narrow_row(gemm_format format, const float *values, int64_t length, void *row);

/* Gives `count` elements of a row, from number `first` on, with the bits that a GEMM reads. */
void kernel_widen_row(gemm_format format, const void *row, int64_t first, int64_t count,
                      float *values);

/* Widens whole rows, which follow each other, on the current GPU or else on the thread pool. */
void kernel_widen_rows(hp_ctx *c, gemm_format format, const void *from, float *to, int64_t rows,
                       int64_t length);

/* `count` lines of `length` adjacent elements. Strides count elements, as a GEMM's do. */
typedef struct line_widening {
    gemm_format format;
    const void *from;
    float *to;
    int64_t from_stride;
    int64_t to_stride; /* what lies between two lines is overwritten, up to a whole quad */
    int64_t count;
    int64_t length;
} line_widening;

/* Widens on the current GPU. */
bool gpu_widen_lines(hp_ctx *c, const line_widening *a);
