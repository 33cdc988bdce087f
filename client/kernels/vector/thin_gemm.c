/* The vector thin GEMMs, whose sums stay in registers. At an edge, the rows past the last are
 * computed as copies of it. */
#include "kernels/math/thin_gemm.h"
#include "kernels/vector/vec.h"

/* The micro-tiles. AVX2 has the fewest registers for them. */
enum {
    ROWS = LANES == 8 ? 4 : 8,
    VECTORS = 3,
    DOT_ROWS = LANES == 8 ? 2 : 4,
    DOT_COLUMNS = 4,
    /* The rows of `b` that a tile takes at a time: it prefetches the next as many. */
    DEPTH = 16
};

/* Where a micro-tile lies, and the steps of the depth that are added to it. */
typedef struct thin_block {
    int64_t row;
    int64_t column;
    int64_t first_step;
    int64_t end_step;
} thin_block;

/* `width` is the columns that are left; a constant lets the compiler drop the masks. */
VEC_INLINE void add_block(const thin_gemm_arguments *a, thin_block at, int vectors, int64_t width) {
    const float *left[ROWS];
    float *out[ROWS];
    vec sums[ROWS][VECTORS];
#pragma GCC unroll ROWS
    for (int i = 0; i < ROWS; i++) {
        int64_t row = min_i64(at.row + i, a->rows - 1);
        left[i] = (const float *)a->a + row * a->a_row_stride;
        out[i] = (float *)a->out + row * a->columns + at.column;
        const float *bias = a->bias ? (const float *)a->bias + at.column : NULL;
        const float *start = at.first_step > 0 ? out[i] : bias;
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            sums[i][v] = start ? vec_load(start + v * LANES, width) : (vec){0};
    }
    for (int64_t step = at.first_step; step < at.end_step; step++) {
        vec right[VECTORS];
        const float *coming =
            (const float *)a->b + min_i64(step + DEPTH, a->depth - 1) * a->columns + at.column;
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            __builtin_prefetch(coming + v * LANES, 0, 2);
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            right[v] =
                vec_load((const float *)a->b + step * a->columns + at.column + v * LANES, width);
#pragma GCC unroll ROWS
        for (int i = 0; i < ROWS; i++) {
            vec factor = vec_of(left[i][step * a->a_depth_stride]);
#pragma GCC unroll VECTORS
            for (int v = 0; v < vectors; v++)
                sums[i][v] = vec_fma(factor, right[v], sums[i][v]);
        }
    }
#pragma GCC unroll ROWS
    for (int i = 0; i < ROWS; i++)
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            vec_store(out[i] + v * LANES, sums[i][v], width);
}

static void multiply_tile(const thin_gemm_arguments *a, thin_tile own) {
    for (int64_t step = 0; step == 0 || step < a->depth; step += DEPTH) {
        thin_block at = {.first_step = step, .end_step = min_i64(step + DEPTH, a->depth)};
        for (at.row = own.first_row; at.row < own.end_row; at.row += ROWS) {
            for (at.column = own.first_column; at.column + VECTORS * LANES <= own.end_column;
                 at.column += VECTORS * LANES)
                add_block(a, at, VECTORS, LANES);
            for (; at.column < own.end_column; at.column += LANES)
                add_block(a, at, 1, own.end_column - at.column);
        }
    }
}

void KERNEL(thin_gemm)(const void *arguments, piece part) {
    const thin_gemm_arguments a = *(const thin_gemm_arguments *)arguments;
    for (int64_t item = part.begin; item < part.end; item++)
        multiply_tile(&a, thin_tile_at(&a, item));
}

/* The dot products of DOT_ROWS rows, of which `rows` count, with DOT_COLUMNS rows of `b`. */
static void dot_block(const row_dots_arguments *a, int64_t row, int64_t rows, int64_t column) {
    int64_t columns = min_i64(DOT_COLUMNS, a->columns - column);
    vec sums[DOT_ROWS][DOT_COLUMNS] = {0};
    for (int64_t step = 0; step < a->depth; step += LANES) {
        vec right[DOT_COLUMNS];
#pragma GCC unroll DOT_COLUMNS
        for (int j = 0; j < DOT_COLUMNS; j++)
            right[j] =
                vec_load((const float *)a->b + (column + min_i64(j, columns - 1)) * a->depth + step,
                         a->depth - step);
#pragma GCC unroll DOT_ROWS
        for (int i = 0; i < DOT_ROWS; i++) {
            vec left =
                vec_load((const float *)a->a + (row + min_i64(i, rows - 1)) * a->depth + step,
                         a->depth - step);
#pragma GCC unroll DOT_COLUMNS
            for (int j = 0; j < DOT_COLUMNS; j++)
                sums[i][j] = vec_fma(left, right[j], sums[i][j]);
        }
    }
#pragma GCC unroll DOT_ROWS
    for (int i = 0; i < DOT_ROWS; i++)
#pragma GCC unroll DOT_COLUMNS
        for (int j = 0; j < DOT_COLUMNS; j++)
            if (i < rows && j < columns)
                ((float *)a->out)[(row + i) * a->columns + column + j] =
                    (float)a->scale * vec_total(sums[i][j]);
}

void KERNEL(row_dots)(const void *arguments, piece part) {
    const row_dots_arguments a = *(const row_dots_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row += DOT_ROWS)
        for (int64_t column = 0; column < a.columns; column += DOT_COLUMNS)
            dot_block(&a, row, min_i64(DOT_ROWS, part.end - row), column);
}
