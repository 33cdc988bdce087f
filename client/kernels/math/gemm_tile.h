/* What a family's float32 GEMM takes: one thread's tile of the result, and scratch to pack in. */
#pragma once

#include "kernels/math/gemm.h"

/* A matrix, one of whose strides is 1. Its place is an index, as a block has no address for each
 * of its elements. */
typedef struct strided_matrix {
    const void *data;
    gemm_format format;
    int64_t first; /* the index of the first element */
    int64_t row_stride;
    int64_t column_stride;
} strided_matrix;

static inline strided_matrix matrix_from(strided_matrix m, int64_t row, int64_t column) {
    m.first += row * m.row_stride + column * m.column_stride;
    return m;
}

static inline strided_matrix term_left(const low_rank_term *term) {
    return (strided_matrix){.data = term->left, .row_stride = term->rank, .column_stride = 1};
}

static inline strided_matrix term_right(const low_rank_term *term) {
    return (strided_matrix){
        .data = term->right, .row_stride = term->right_stride, .column_stride = 1};
}

/* out [rows, columns] = left [rows, depth] * right [depth, columns] + bias + term. */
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
    int64_t depth;
} gemm_tile_arguments;

enum {
    /* A tile's first column is a multiple of this, so that no vector straddles two blocks. */
    GEMM_COLUMN_STEP = 16,
    /* The most that is packed at a time: MC, NC and KC in the terms of BLIS. */
    GEMM_BLOCK_ROWS = 528,
    GEMM_BLOCK_COLUMNS = 192,
    GEMM_BLOCK_DEPTH = GEMM_CHAIN + GEMM_CHAIN / 2,
    /* The floats of the scratch's two parts. A cache line after each row or panel keeps the next
     * one out of the same cache sets. */
    GEMM_LINE = 16,
    GEMM_PACKED_RIGHT = (GEMM_BLOCK_DEPTH + GEMM_LARGEST_RANK + GEMM_LINE) * GEMM_BLOCK_COLUMNS,
    GEMM_PACKED_LEFT = GEMM_BLOCK_ROWS * (GEMM_BLOCK_DEPTH + GEMM_LINE)
};

/* A left matrix of this kind is read where it lies, and any other is packed. */
static inline bool is_float32_by_rows(strided_matrix m) {
    return m.format == GEMM_NATIVE && m.column_stride == 1;
}

static inline int64_t gemm_scratch_elements(strided_matrix left) {
    return GEMM_PACKED_RIGHT + (is_float32_by_rows(left) ? 0 : GEMM_PACKED_LEFT);
}
