/* Matrix products, in general through OpenBLAS. Its results change with its thread count and its
 * tiling, so it runs single-threaded, on tiles that depend on the shape alone. */
#pragma once

#include "hp/tensor.h"

typedef struct matrix {
    const void *data;
    int64_t row_stride;
    int64_t column_stride;
    const int64_t *batch_strides;
} matrix;

/* out [batch..., rows, columns] = a [rows, depth] * b [depth, columns] + bias [columns]. */
typedef struct product {
    hp_dtype dtype; /* float32 or float64 */
    matrix a;
    matrix b;
    const void *bias; /* may be NULL */
    void *out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    int batch_rank;
    const int64_t *batch_sizes;
} product;

/* Whether BLAS can read a matrix with these strides. */
bool gemm_can_read(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride);

/* Both matrices must be readable. */
bool gemm_run(hp_ctx *c, const product *p);
