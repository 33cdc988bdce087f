/* GEMM, the batched matrix multiplication behind matmul and linear layers.
 *
 * In float32 an element of the result starts as the bias, as the earlier result or as +0. The depth
 * is cut into chains of GEMM_CHAIN steps. Each is summed from +0 by fused multiply-adds in
 * ascending order, and then added to the element. A low-rank term's chains come last. So an
 * element's bits depend on nothing but its own row and column. Float64 goes to OpenBLAS. */
#pragma once

#include <limits.h>

#include "common/macros.h"
#include "hp/tensor.h"
#include "kernels/math/gemm_format.h"

static inline bool gemm_is_in_blocks(gemm_format format) {
    return format == GEMM_Q8_0 || format == GEMM_Q4_0;
}

/* A batch of matrices. Strides count elements. */
typedef struct gemm_operand {
    const void *data;
    gemm_format format;
    int64_t row_stride;
    int64_t column_stride;
    const int64_t *batch_strides; /* 0 along a dimension that is broadcast */
} gemm_operand;

static inline gemm_operand gemm_transposed(gemm_operand m) {
    int64_t row_stride = m.row_stride;
    m.row_stride = m.column_stride;
    m.column_stride = row_stride;
    return m;
}

/* A product of little depth that is added to a GEMM's, as an adapter's is: left [rows, rank] *
 * right [rank, columns]. Both are row-major, in the product's dtype. All zeros is none. */
typedef struct low_rank_term {
    const void *left;
    const void *right;
    int64_t right_stride; /* the columns of the whole result */
    int64_t rank;         /* at most GEMM_LARGEST_RANK */
} low_rank_term;

enum { GEMM_LARGEST_RANK = 64 };

/* out [batch..., rows, columns] = a [rows, depth] * b [depth, columns] + bias [columns]. BLAS calls
 * the rows M, the columns N and the depth K. */
typedef struct gemm_arguments {
    hp_dtype dtype; /* float32 or float64 */
    gemm_operand a;
    gemm_operand b;
    const void *bias;   /* may be NULL */
    void *out;          /* row-major */
    int64_t out_gap;    /* the elements between the end of a row and the next */
    bool accumulates;   /* the product is added to `out`, and there is no bias */
    low_rank_term term; /* only without batches */
    int64_t rows;
    int64_t columns;
    int64_t depth;
    int batch_rank;
    const int64_t *batch_sizes;
} gemm_arguments;

static inline bool gemm_is_row_major(int64_t rows, int64_t columns, int64_t row_stride,
                                     int64_t column_stride) {
    return (column_stride == 1 || columns <= 1) &&
           (rows <= 1 || (row_stride >= columns && row_stride <= INT_MAX));
}

/* Whether a matrix with these strides is row-major or column-major, as an operand must be. */
static inline bool gemm_can_read(int64_t rows, int64_t columns, int64_t row_stride,
                                 int64_t column_stride) {
    return gemm_is_row_major(rows, columns, row_stride, column_stride) ||
           gemm_is_row_major(columns, rows, column_stride, row_stride);
}

/* Multiplies on the current GPU, or else on the thread pool. Both operands must pass
 * gemm_can_read. */
bool kernel_gemm(hp_ctx *c, const gemm_arguments *p);

/* kernel_gemm's part for a GPU: in float32, with a result that is not empty. */
bool gpu_gemm(hp_ctx *c, const gemm_arguments *p);

/* The most scratch memory that gpu_gemm would hold on the planned GPU, if both operands begin at
 * aligned addresses. It follows none of the pointers to data. */
int64_t gpu_gemm_scratch_bytes(const hp_ctx *c, const gemm_arguments *p);

/* The pieces into which a float32 GEMM is cut for a pool of `threads`. */
int64_t gemm_count_pieces(const gemm_arguments *p, int threads);

static inline int64_t gemm_out_stride(const gemm_arguments *p) {
    return p->columns + p->out_gap;
}

static inline int64_t gemm_batch_count(const gemm_arguments *p) {
    int64_t batches = 1;
    for (int dimension = 0; dimension < p->batch_rank; dimension++)
        batches *= p->batch_sizes[dimension];
    return batches;
}

/* The index of the first element of an operand's matrix number `batch`. */
static inline int64_t gemm_batch_offset(const gemm_arguments *p, const gemm_operand *m,
                                        int64_t batch) {
    int64_t offset = 0;
    for (int dimension = p->batch_rank; dimension-- > 0;) {
        offset += batch % p->batch_sizes[dimension] * m->batch_strides[dimension];
        batch /= p->batch_sizes[dimension];
    }
    return offset;
}
