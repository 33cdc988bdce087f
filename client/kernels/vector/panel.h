/* Small matrix products on padded copies that stay in cache, where a BLAS call would spend more
 * on packing than on multiplying. */
#pragma once

#include "kernels/vector/vec.h"

/* The tile of the result that is held in registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = 2, TILE_COLUMNS = TILE_VECTORS * LANES };

typedef struct panel {
    float *data;
    int64_t stride; /* between rows */
} panel;

typedef struct panel_product {
    panel a;
    panel b;
    panel out;
    int64_t rows;    /* a multiple of TILE_ROWS */
    int64_t columns; /* a multiple of TILE_COLUMNS */
    int64_t depth;
    bool transpose_a;
    bool accumulate;
} panel_product;

VEC_INLINE float *panel_row(panel of, int64_t row) {
    return of.data + row * of.stride;
}

/* Cuts a panel from the front of *memory. */
VEC_INLINE panel panel_take(float **memory, int64_t rows, int64_t stride) {
    panel taken = {*memory, stride};
    *memory += rows * stride;
    return taken;
}

VEC_INLINE void panel_clear(panel of, int64_t rows) {
    memset(of.data, 0, (size_t)(rows * of.stride) * sizeof(float));
}

VEC_INLINE void panel_copy(panel to, panel from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store(panel_row(to, row) + i, vec_load(panel_row(from, row) + i, columns - i),
                      columns - i);
}

/* `from` has `rows` and `columns`. */
static inline void panel_transpose(panel to, panel from, int64_t rows, int64_t columns) {
    enum { BAND = 16 }; /* rows that fill a cache line of `to` */
    for (int64_t first = 0; first < rows; first += BAND) {
        int64_t end = min_i64(first + BAND, rows);
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < end; row++)
                panel_row(to, column)[row] = panel_row(from, row)[column];
    }
}

VEC_INLINE void multiply_tile(const panel_product *p, int64_t row, int64_t column) {
    int64_t row_step = p->transpose_a ? 1 : p->a.stride;
    int64_t depth_step = p->transpose_a ? p->a.stride : 1;
    const float *a = p->a.data + row * row_step;
    const float *b = p->b.data + column;
    vec left[TILE_ROWS];
    vec right[TILE_ROWS];
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
        const float *out = panel_row(p->out, row + i) + column;
        left[i] = p->accumulate ? vec_load(out, LANES) : vec_of(0);
        right[i] = p->accumulate ? vec_load(out + LANES, LANES) : vec_of(0);
    }
    for (int64_t k = 0; k < p->depth; k++, a += depth_step, b += p->b.stride) {
        vec b_left = vec_load(b, LANES);
        vec b_right = vec_load(b + LANES, LANES);
#pragma GCC unroll 6
        for (int i = 0; i < TILE_ROWS; i++) {
            vec factor = vec_of(a[i * row_step]);
            left[i] = vec_fma(factor, b_left, left[i]);
            right[i] = vec_fma(factor, b_right, right[i]);
        }
    }
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
        float *out = panel_row(p->out, row + i) + column;
        vec_store(out, left[i], LANES);
        vec_store(out + LANES, right[i], LANES);
    }
}

VEC_INLINE void panel_multiply(panel_product p) {
    for (int64_t column = 0; column < p.columns; column += TILE_COLUMNS)
        for (int64_t row = 0; row < p.rows; row += TILE_ROWS)
            multiply_tile(&p, row, column);
}
