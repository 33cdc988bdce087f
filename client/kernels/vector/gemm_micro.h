/* The GEMM's micro-kernel, which sums a chain for each element of a micro-tile in registers. */
#pragma once

#include "kernels/vector/widen.h"

enum {
    /* The micro-tile. AVX2 has 16 registers for it, and the others 32. */
    ROWS = LANES == 8 ? 6 : 8,
    VECTORS = LANES == 8 ? 2 : 3,
    COLUMNS = VECTORS * LANES,
    SHORT_ROWS = 4, /* of a second micro-tile, for the last rows */
    /* A round is as many steps as a cache line has floats. In each, the micro-kernel prefetches one
     * line of each of RUNS stretches of memory, as a burst of prefetches would stall it. */
    ROUND = GEMM_LINE,
    RUNS = LANES == 16 ? 6 : 3
};

#ifdef PORTABLE
enum { UNROLLED_STEPS = 1 }; /* as its multiply-adds are calls */
#else
enum { UNROLLED_STEPS = ROUND };
#endif

/* out = start + left [rows, depth] * right [depth, columns]. */
typedef struct micro_tile {
    const float *left;
    int64_t left_stride;
    const float *right; /* a packed panel */
    int64_t depth;      /* at most GEMM_CHAIN */
    const float *start;
    int64_t start_stride;
    float *out;
    int64_t out_stride;
    int64_t rows;
    int64_t columns;
    const char *runs[RUNS];
} micro_tile;

VEC_INLINE void add_step(vec sums[ROWS][VECTORS], const float *const left[ROWS], const float *right,
                         int64_t step, int rows, int vectors) {
    vec across[VECTORS];
#pragma GCC unroll VECTORS
    for (int v = 0; v < vectors; v++)
        across[v] = vec_load(right + v * LANES, LANES);
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
        vec factor = vec_of(left[row][step]);
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            sums[row][v] = vec_fma(factor, across[v], sums[row][v]);
    }
}

VEC_INLINE void prefetch_for_round(const micro_tile *p, int64_t step, int vectors) {
#pragma GCC unroll RUNS
    for (int run = 0; run < RUNS; run++)
        __builtin_prefetch(p->runs[run] + step * sizeof(float), 0, 2);
    if (step >= p->rows * ROUND)
        return;
    const float *out = p->out + (uint64_t)step / ROUND * p->out_stride;
#pragma GCC unroll VECTORS
    for (int column = 0; column < vectors * LANES; column += GEMM_LINE)
        __builtin_prefetch(out + column, 1, 2);
    __builtin_prefetch(out + vectors * LANES - 1, 1, 2);
}

/* Stores a micro-tile that the edge of the result cuts short. It is not inlined, so that the sums
 * need not be saved around its calls. */
static __attribute__((noinline)) void store_edge(const micro_tile *p, vec sums[ROWS][VECTORS]) {
    for (int64_t row = 0; row < p->rows; row++) {
        for (int64_t column = 0; column < p->columns; column += LANES) {
            vec start = vec_load(p->start + row * p->start_stride + column, p->columns - column);
            vec_store(p->out + row * p->out_stride + column, start + sums[row][column / LANES],
                      p->columns - column);
        }
    }
}

VEC_INLINE void store_sums(const micro_tile *p, vec sums[ROWS][VECTORS], int rows, int vectors) {
    if (p->rows < rows || p->columns < vectors * LANES) {
        vec edge[ROWS][VECTORS];
#pragma GCC unroll ROWS
        for (int row = 0; row < rows; row++)
#pragma GCC unroll VECTORS
            for (int v = 0; v < vectors; v++)
                edge[row][v] = sums[row][v];
        store_edge(p, edge);
        return;
    }
    const micro_tile own = *p;
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++)
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            sums[row][v] += vec_load(own.start + row * own.start_stride + v * LANES, LANES);
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++)
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            vec_store(own.out + row * own.out_stride + v * LANES, sums[row][v], LANES);
}

/* Rows past the last are computed as copies of it. */
VEC_INLINE void add_chain(const micro_tile *p, int rows, int vectors) {
    vec sums[ROWS][VECTORS];
    const float *left[ROWS];
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
        left[row] = p->left + min_i64(row, p->rows - 1) * p->left_stride;
#pragma GCC unroll VECTORS
        for (int v = 0; v < vectors; v++)
            sums[row][v] = (vec){0};
    }
    const float *right = p->right;
    int64_t step = 0;
    for (; step + ROUND <= p->depth; step += ROUND, right += ROUND * COLUMNS) {
        prefetch_for_round(p, step, vectors);
#pragma GCC unroll UNROLLED_STEPS
        for (int i = 0; i < ROUND; i++) {
#pragma GCC unroll VECTORS
            for (int line = 0; line < vectors * LANES; line += GEMM_LINE)
                __builtin_prefetch(right + (i + 8) * COLUMNS + line);
            add_step(sums, left, right + i * COLUMNS, step + i, rows, vectors);
        }
    }
    for (; step < p->depth; step++, right += COLUMNS)
        add_step(sums, left, right, step, rows, vectors);
    store_sums(p, sums, rows, vectors);
}

VEC_INLINE void add_chain_to_rows(const micro_tile *p, int rows) {
    if (p->columns > (VECTORS - 1) * LANES)
        add_chain(p, rows, VECTORS);
    else if (p->columns > LANES)
        add_chain(p, rows, 2);
    else
        add_chain(p, rows, 1);
}

static __attribute__((noinline)) void micro_kernel(const micro_tile *p) {
    if (p->rows > SHORT_ROWS)
        add_chain_to_rows(p, ROWS);
    else
        add_chain_to_rows(p, SHORT_ROWS);
}
