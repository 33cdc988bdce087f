/* Multiplies bands, a micro-tile of the result at a time. */
#include "kernels/vector/band_gemm.h"

/* The largest micro-tile, which is held in registers. */
#if defined(PORTABLE)
enum { TILE_VECTORS = 1 };
#elif LANES == 8
enum { TILE_VECTORS = 2 };
#else
enum { TILE_VECTORS = 4 };
#endif
enum { TILE_ROWS = 6, SHORT_TILE_ROWS = 4 };

typedef struct band_tile {
    int rows; /* these two are constants wherever a tile is computed */
    int vectors;
    const float *a[TILE_ROWS];
    vec sums[TILE_ROWS][TILE_VECTORS];
} band_tile;

/* Adds one term to the rows of the tile from `first` up to `end`. */
VEC_INLINE void add_term(band_tile *t, int64_t at, const float *b, int64_t first, int64_t end) {
    vec right[TILE_VECTORS];
#pragma GCC unroll 4
    for (int v = 0; v < t->vectors; v++)
        right[v] = vec_load(b + v * LANES, LANES);
#pragma GCC unroll 6
    for (int i = 0; i < t->rows; i++) {
        if (i < first || i >= end)
            continue;
        vec left = vec_of(t->a[i][at]);
#pragma GCC unroll 4
        for (int v = 0; v < t->vectors; v++)
            t->sums[i][v] = vec_fma(left, right[v], t->sums[i][v]);
    }
}

/* Most terms belong to all rows. Only those on the band's edges need a test for each. */
VEC_INLINE void add_terms(band_tile *t, const band_gemm_arguments *p, interval rows,
                          int64_t column) {
    interval any = band_columns_of_any(p->terms, rows, interval_up_to(p->depth));
    interval all = band_columns_of_all(p->terms, rows, any);
    band takers = band_from(band_transposed(p->terms), 0, rows.begin);
    int64_t a_step = p->is_a_transposed ? p->a.stride : 1;
    for (int64_t k = any.begin; k < any.end;) {
        const float *b = row_of(p->b, k) + column;
        if (k < all.begin || k >= all.end) {
            add_term(t, k * a_step, b, k + takers.low, k + takers.high);
            k++;
            continue;
        }
#pragma GCC unroll 2
        for (int64_t at = k * a_step; k < all.end; k++, at += a_step, b += p->b.stride)
            add_term(t, at, b, 0, TILE_ROWS);
    }
}

/* Rows of the tile past the last of `rows` repeat that one, and are not stored. */
VEC_INLINE void multiply_tile(const band_gemm_arguments *p, interval rows, int64_t column,
                              int tile_rows, int vectors) {
    band_tile t = {.rows = tile_rows, .vectors = vectors};
    int64_t last_count = p->columns - column - (vectors - 1) * LANES;
#pragma GCC unroll 6
    for (int i = 0; i < t.rows; i++) {
        int64_t row = min_i64(rows.begin + i, rows.end - 1);
        t.a[i] = p->is_a_transposed ? p->a.data + row : row_of(p->a, row);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            if (p->accumulates)
                t.sums[i][v] = vec_load(row_of(p->out, row) + column + v * LANES,
                                        v + 1 < vectors ? LANES : last_count);
    }
    add_terms(&t, p, rows, column);
    float_rows out = {.data = row_of(p->out, rows.begin) + column, .stride = p->out.stride};
#pragma GCC unroll 6
    for (int i = 0; i < t.rows; i++) {
        if (rows.begin + i >= rows.end)
            break;
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            vec_store(row_of(out, i) + v * LANES, t.sums[i][v],
                      v + 1 < vectors ? LANES : last_count);
    }
}

VEC_INLINE void multiply_rows(const band_gemm_arguments *p, interval rows, int tile_rows) {
    interval columns = band_columns_of_any(p->wanted, rows, interval_up_to(p->columns));
    for (int64_t column = columns.begin / LANES * LANES; column < columns.end;
         column += TILE_VECTORS * LANES) {
        int64_t vectors = divide_up(columns.end - column, LANES);
        if (vectors >= TILE_VECTORS)
            multiply_tile(p, rows, column, tile_rows, TILE_VECTORS);
        else if (TILE_VECTORS > 3 && vectors == 3)
            multiply_tile(p, rows, column, tile_rows, 3);
        else if (TILE_VECTORS > 2 && vectors == 2)
            multiply_tile(p, rows, column, tile_rows, 2);
        else if (TILE_VECTORS > 1)
            multiply_tile(p, rows, column, tile_rows, 1);
    }
}

void KERNEL(band_gemm)(const band_gemm_arguments *given) {
    const band_gemm_arguments p = *given;
    for (int64_t row = 0; row < p.rows; row += TILE_ROWS) {
        interval rows = interval_part(interval_up_to(p.rows), row, TILE_ROWS);
        if (interval_length(rows) > SHORT_TILE_ROWS)
            multiply_rows(&p, rows, TILE_ROWS);
        else
            multiply_rows(&p, rows, SHORT_TILE_ROWS);
    }
}
