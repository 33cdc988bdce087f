/* GEMM, the batched matrix multiplication behind matmul and linear layers.
 *
 * In general it goes to OpenBLAS, whose results change with its thread count and its tiling. So
 * OpenBLAS runs single-threaded, on tiles that depend on the shape alone. */
#pragma once

#include "common/macros.h"
#include "kernels/family.h"

/* A batch of matrices. Strides count elements. */
typedef struct gemm_operand {
    const void *data;
    int64_t row_stride;
    int64_t column_stride;
    const int64_t *batch_strides; /* 0 along a dimension that is broadcast */
} gemm_operand;

/* A product of little depth that is added to a GEMM's, as an adapter's is: left [rows, rank] *
 * right [rank, columns]. Both are row-major. All zeros is none. */
typedef struct low_rank_term {
    const void *left;
    const void *right;
    int64_t right_stride; /* the columns of the whole result */
    int64_t rank;
} low_rank_term;

/* out [batch..., rows, columns] = a [rows, depth] * b [depth, columns] + bias [columns]. BLAS calls
 * the rows M, the columns N and the depth K. */
typedef struct gemm_arguments {
    hp_dtype dtype; /* float32 or float64 */
    gemm_operand a;
    gemm_operand b;
    const void *bias;   /* may be NULL */
    void *out;          /* row-major */
    bool accumulates;   /* the product is added to `out`, and there is no bias */
    low_rank_term term; /* only without batches, and unless it accumulates */
    int64_t rows;
    int64_t columns;
    int64_t depth;
    int batch_rank;
    const int64_t *batch_sizes;
} gemm_arguments;

/* Whether BLAS can read a matrix with these strides. */
bool gemm_can_read(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride);

/* Multiplies on the thread pool. Both operands must pass gemm_can_read. */
bool kernel_gemm(hp_ctx *c, const gemm_arguments *p);

/* ---- What a family's own GEMM takes ---- */

/* A float32 matrix, one of whose strides is 1. */
typedef struct strided_matrix {
    const float *data;
    int64_t row_stride;
    int64_t column_stride;
} strided_matrix;

/* One thread's tile: out [rows, columns] = left [rows, depth] * right [depth, columns] + bias. */
typedef struct gemm_tile_arguments {
    strided_matrix left;
    strided_matrix right;
    const float *bias; /* [columns], or NULL */
    bool accumulates;
    low_rank_term term;
    float *out;
    int64_t out_stride;
    int64_t rows;
    int64_t columns;
    int64_t depth; /* at least 1 */
} gemm_tile_arguments;

/* The block of the left matrix that is packed at a time: MC and KC in the terms of BLIS. */
enum { GEMM_BLOCK_ROWS = 264, GEMM_BLOCK_DEPTH = 384 };

/* A tile's scratch holds a packed block of the left matrix, and one packed panel of the right
 * matrix, or all its panels if several blocks use them. */
static inline int64_t gemm_scratch_elements(int64_t rows, int64_t columns) {
    int64_t packed = round_up(rows > GEMM_BLOCK_ROWS ? columns : 1, 2 * GEMM_LANES);
    return (GEMM_BLOCK_ROWS + packed) * GEMM_BLOCK_DEPTH;
}
