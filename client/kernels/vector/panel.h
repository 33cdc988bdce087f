/* Small GEMMs on panels: copies that stay in cache, where a BLAS call would spend more on packing
 * than on multiplying. */
#pragma once

#include "kernels/vector/transpose.h"

/* The micro-tile of the result, which is held in registers. AVX2 has the fewest of those. */
enum { TILE_ROWS = LANES == 8 ? 6 : 8, TILE_COLUMNS = 2 * LANES };

/* A row-major matrix. */
typedef struct panel {
    float *data;
    int64_t stride; /* between rows */
} panel;

/* out = a * b, or with `accumulate` out += a * b. It fills whole rows of `out`, whose stride is a
 * multiple of TILE_COLUMNS and is also that of `b`. */
typedef struct panel_gemm_arguments {
    panel a;
    panel b;
    panel out;
    int64_t rows;
    int64_t depth;
    bool transpose_a;
    bool accumulate;
} panel_gemm_arguments;

VEC_INLINE float *panel_row(panel of, int64_t row) {
    return of.data + row * of.stride;
}

VEC_INLINE panel panel_from_row(panel of, int64_t row) {
    return (panel){.data = panel_row(of, row), .stride = of.stride};
}

/* Cuts a panel from the front of *memory, with its rows padded to whole tiles. */
VEC_INLINE panel panel_take(float **memory, int64_t rows, int64_t columns) {
    panel taken = {.data = *memory, .stride = round_up(columns, TILE_COLUMNS)};
    *memory += rows * taken.stride;
    return taken;
}

VEC_INLINE void panel_clear(panel of, int64_t rows) {
    memset(of.data, 0, (size_t)(rows * of.stride) * sizeof(float));
}

VEC_INLINE void panel_copy(panel to, panel from, int64_t rows, int64_t columns, float scale) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store(panel_row(to, row) + i,
                      vec_load(panel_row(from, row) + i, columns - i) * scale, columns - i);
}

/* Transposes `from`, which has `rows` and `columns`. */
static inline void panel_transpose(panel to, panel from, int64_t rows, int64_t columns) {
    transpose(to.data, to.stride, from.data, from.stride, rows, columns);
}

/* Computes one micro-tile. Rows past the last are computed as copies of it. */
VEC_INLINE void panel_micro_tile(const panel_gemm_arguments *p, int64_t first_row, int64_t column) {
    int64_t row_step = p->transpose_a ? 1 : p->a.stride;
    int64_t depth_step = p->transpose_a ? p->a.stride : 1;
    const float *a[TILE_ROWS];
    vec left[TILE_ROWS];
    vec right[TILE_ROWS];
#pragma GCC unroll TILE_ROWS
    for (int i = 0; i < TILE_ROWS; i++) {
        int64_t row = min_i64(first_row + i, p->rows - 1);
        const float *out = panel_row(p->out, row) + column;
        a[i] = p->a.data + row * row_step;
        left[i] = p->accumulate ? vec_load(out, LANES) : vec_of(0);
        right[i] = p->accumulate ? vec_load(out + LANES, LANES) : vec_of(0);
    }
    const float *b = p->b.data + column;
    for (int64_t at = 0; at < p->depth * depth_step; at += depth_step, b += p->b.stride) {
        vec b_left = vec_load(b, LANES);
        vec b_right = vec_load(b + LANES, LANES);
#pragma GCC unroll TILE_ROWS
        for (int i = 0; i < TILE_ROWS; i++) {
            vec factor = vec_of(a[i][at]);
            left[i] = vec_fma(factor, b_left, left[i]);
            right[i] = vec_fma(factor, b_right, right[i]);
        }
    }
#pragma GCC unroll TILE_ROWS
    for (int i = 0; i < TILE_ROWS; i++) {
        float *out = panel_row(p->out, min_i64(first_row + i, p->rows - 1)) + column;
        vec_store(out, left[i], LANES);
        vec_store(out + LANES, right[i], LANES);
    }
}

VEC_INLINE void panel_gemm(panel_gemm_arguments p) {
    for (int64_t row = 0; row < p.rows; row += TILE_ROWS)
        for (int64_t column = 0; column < p.out.stride; column += TILE_COLUMNS)
            panel_micro_tile(&p, row, column);
}
