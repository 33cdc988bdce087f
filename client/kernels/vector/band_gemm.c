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

/* A micro-tile. Its rows past `row_count` repeat the last one, and are not stored. */
typedef struct band_tile {
    const float *a[TILE_ROWS];
    int64_t a_step; /* from one term to the next */
    float_rows b;
    float_rows out;
    int64_t row_count;
    int64_t columns;
    interval any_terms; /* that any of its rows has */
    interval all_terms; /* that all of them have */
    band takers;        /* the rows that have each term */
    bool accumulates;
} band_tile;

/* The sums of a micro-tile, whose two sizes are constants wherever it is computed. */
typedef struct tile_sums {
    int rows;
    int vectors;
    vec of[TILE_ROWS][TILE_VECTORS];
} tile_sums;

/* Adds one term to the sums of some rows. */
VEC_INLINE void add_term(tile_sums *sums, const band_tile *t, int64_t at, const float *b,
                         interval rows) {
    vec right[TILE_VECTORS];
#pragma GCC unroll 4
    for (int v = 0; v < sums->vectors; v++)
        right[v] = vec_load(b + v * LANES, LANES);
#pragma GCC unroll 6
    for (int i = 0; i < sums->rows; i++) {
        if (i < rows.begin || i >= rows.end)
            continue;
        vec left = vec_of(t->a[i][at]);
#pragma GCC unroll 4
        for (int v = 0; v < sums->vectors; v++)
            sums->of[i][v] = vec_fma(left, right[v], sums->of[i][v]);
    }
}

/* Most terms belong to all rows. Only those on the band's edges need a test for each. */
VEC_INLINE void add_terms(tile_sums *sums, const band_tile *t) {
    int64_t k = t->any_terms.begin;
    int64_t at = k * t->a_step;
    const float *b = row_of(t->b, k);
    while (k < t->any_terms.end) {
        if (k == t->all_terms.begin && k < t->all_terms.end) {
            k = t->all_terms.end;
            for (const float *end = row_of(t->b, k); b != end; b += t->b.stride, at += t->a_step)
                add_term(sums, t, at, b, interval_up_to(TILE_ROWS));
            continue;
        }
        add_term(sums, t, at, b, (interval){.begin = k + t->takers.low, .end = k + t->takers.high});
        k++;
        at += t->a_step;
        b += t->b.stride;
    }
}

VEC_INLINE void multiply_tile(const band_tile *t, int rows, int vectors) {
    tile_sums sums = {.rows = rows, .vectors = vectors};
    float_rows out = t->out;
    int64_t row_count = t->row_count;
    int64_t last_count = t->columns - (vectors - 1) * LANES;
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
        if (!t->accumulates || i >= row_count)
            break;
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            sums.of[i][v] =
                vec_load(row_of(out, i) + v * LANES, v + 1 < vectors ? LANES : last_count);
    }
    add_terms(&sums, t);
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
        if (i >= row_count)
            break;
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            vec_store(row_of(out, i) + v * LANES, sums.of[i][v],
                      v + 1 < vectors ? LANES : last_count);
    }
}

VEC_INLINE void multiply_tile_of_height(const band_tile *t, int rows, int64_t vectors) {
    if (TILE_VECTORS == 1 || vectors == TILE_VECTORS)
        multiply_tile(t, rows, TILE_VECTORS);
    else if (TILE_VECTORS > 3 && vectors == 3)
        multiply_tile(t, rows, 3);
    else if (TILE_VECTORS > 2 && vectors == 2)
        multiply_tile(t, rows, 2);
    else
        multiply_tile(t, rows, 1);
}

/* Inlined, it would have the loops around it keep dozens of addresses up to date. */
static __attribute__((noinline)) void multiply_any_tile(const band_tile *t, int64_t vectors) {
    if (t->row_count > SHORT_TILE_ROWS)
        multiply_tile_of_height(t, TILE_ROWS, vectors);
    else
        multiply_tile_of_height(t, SHORT_TILE_ROWS, vectors);
}

static void multiply_rows(const band_gemm_arguments *p, interval rows, band_tile *t) {
    t->row_count = interval_length(rows);
    t->any_terms = band_columns_of_any(p->terms, rows, interval_up_to(p->depth));
    t->all_terms = band_columns_of_all(p->terms, rows, t->any_terms);
    t->takers = band_from(band_transposed(p->terms), 0, rows.begin);
    int64_t row_step = p->is_a_transposed ? 1 : p->a.stride;
    t->a[0] = p->a.data + rows.begin * row_step;
#pragma GCC unroll 6
    for (int i = 1; i < TILE_ROWS; i++)
        t->a[i] = t->a[i - 1] + (i < t->row_count ? row_step : 0);
    interval columns = band_columns_of_any(p->wanted, rows, interval_up_to(p->columns));
    for (int64_t column = columns.begin / LANES * LANES; column < columns.end;
         column += TILE_VECTORS * LANES) {
        int64_t vectors = min_i64(divide_up(columns.end - column, LANES), TILE_VECTORS);
        t->b.data = p->b.data + column;
        t->out.data = row_of(p->out, rows.begin) + column;
        t->columns = p->columns - column;
        prefetch_during(p->upcoming, TILE_ROWS * vectors * interval_length(t->any_terms));
        multiply_any_tile(t, vectors);
    }
}

void KERNEL(band_gemm)(const band_gemm_arguments *p) {
    band_tile t = {.a_step = p->is_a_transposed ? p->a.stride : 1,
                   .b = p->b,
                   .out = p->out,
                   .accumulates = p->accumulates};
    for (int64_t row = 0; row < p->rows; row += TILE_ROWS)
        multiply_rows(p, interval_part(interval_up_to(p->rows), row, TILE_ROWS), &t);
}
