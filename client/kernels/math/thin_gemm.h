/* Thin GEMMs: those with one side as short as an adapter's rank, in float32 or float64. They are
 * bound by memory, so they pack nothing and pass over the large matrix once. An element's bits do
 * not depend on how the work is cut. */
#pragma once

#include "common/macros.h"
#include "hp/tensor.h"

/* out [rows, columns] = bias + a [rows, depth] * b [depth, columns], with few rows or little depth.
 * `b` and `out` are row-major. */
typedef struct thin_gemm_arguments {
    const void *a;
    int64_t a_row_stride;
    int64_t a_depth_stride;
    const void *b;
    const void *bias; /* [columns], or NULL */
    void *out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
} thin_gemm_arguments;

void kernel_thin_gemm(hp_ctx *c, hp_dtype dtype, const thin_gemm_arguments *a);

/* out [rows, columns] = scale * a [rows, depth] * transpose(b [columns, depth]), with few columns.
 * All are row-major, so an element is the dot product of two rows. */
typedef struct row_dots_arguments {
    const void *a;
    const void *b;
    void *out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    double scale;
} row_dots_arguments;

void kernel_row_dots(hp_ctx *c, hp_dtype dtype, const row_dots_arguments *a);

/* ---- For the families' kernels ---- */

/* The tile of the result that is one item of a thin GEMM's work. */
enum { THIN_TILE_ROWS = 32, THIN_TILE_COLUMNS = 192 };

typedef struct thin_tile {
    int64_t first_row;
    int64_t end_row;
    int64_t first_column;
    int64_t end_column;
} thin_tile;

static inline int64_t thin_tile_count(const thin_gemm_arguments *a) {
    return divide_up(a->rows, THIN_TILE_ROWS) * divide_up(a->columns, THIN_TILE_COLUMNS);
}

static inline thin_tile thin_tile_at(const thin_gemm_arguments *a, int64_t item) {
    int64_t across = divide_up(a->columns, THIN_TILE_COLUMNS);
    int64_t row = item / across * THIN_TILE_ROWS;
    int64_t column = item % across * THIN_TILE_COLUMNS;
    return (thin_tile){.first_row = row,
                       .end_row = min_i64(row + THIN_TILE_ROWS, a->rows),
                       .first_column = column,
                       .end_column = min_i64(column + THIN_TILE_COLUMNS, a->columns)};
}
