/* Small GEMMs whose left matrix or whose result is a band. The operands stay in cache, so nothing
 * is packed. */
#pragma once

#include "kernels/math/band.h"
#include "kernels/vector/prefetch_queue.h"
#include "kernels/vector/vec.h"

/* A row-major matrix. */
typedef struct float_rows {
    float *data;
    int64_t stride; /* between rows */
} float_rows;

VEC_INLINE float *row_of(float_rows matrix, int64_t row) {
    return matrix.data + row * matrix.stride;
}

/* out [rows, columns] = a [rows, depth] * b [depth, columns], or with `accumulates` out += a * b.
 * Each element is one chain of fused multiply-adds, in ascending order. */
typedef struct band_gemm_arguments {
    float_rows a;
    float_rows b; /* its rows are padded to whole vectors */
    float_rows out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    band terms; /* of a. What lies outside it is left out, which differs from zero for a NaN in b */
    band wanted; /* of out. The vectors that lie wholly outside it need not be written */
    bool is_a_transposed;
    bool accumulates;
    prefetch_queue *upcoming; /* some of it is fetched meanwhile */
} band_gemm_arguments;

void KERNEL(band_gemm)(const band_gemm_arguments *p);
