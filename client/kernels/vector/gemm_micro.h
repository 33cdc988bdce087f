/* The GEMM's micro-kernels, which sum a chain for each element of a micro-tile in registers.
 *
 * Loops over the registers have constant bounds and skip what a smaller micro-tile lacks, or clang
 * would not keep the sums in registers. The loops over the depth are not unrolled, or gcc would
 * not. */
#pragma once

#include "kernels/vector/widen.h"

enum {
    /* The micro-tile. AVX2 has 16 registers for it, and the others 32. */
    ROWS = LANES == 8 ? 6 : 8,
    VECTORS = LANES == 8 ? 2 : 3,
    COLUMNS = VECTORS * LANES,
    SHORT_ROWS = 4,       /* of a second micro-tile, for the last rows */
    TALL_ROWS = 2 * ROWS, /* of a third, for a result that is only one vector wide */
    /* A round is as many steps as a cache line has floats. In each, the micro-kernel prefetches one
     * line of each of RUNS stretches of memory, as a burst of prefetches would stall it. AVX2's
     * steps are so short that leaving a loop after each round costs more than the burst. */
    HAS_ROUNDS = LANES != 8,
    ROUND = GEMM_LINE,
    RUNS = LANES == 16 ? 4 : 2,
    STEPS_AHEAD = 8 /* how far ahead the right matrix is prefetched */
};

/* Runs the next statement for each `i` below `count`, which is at most the constant `most`. */
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here
#define FOR_EACH_REGISTER(i, count, most) \
    _Pragma("GCC unroll 8") for (int i = 0; i < (most); i++) if (i < (count))
// NOLINTEND(bugprone-macro-parentheses)

/* out = start + left [rows, depth] * right [depth, columns]. */
typedef struct micro_tile {
    const float *left;
    int64_t left_stride;
    float *right;  /* a packed panel */
    int64_t depth; /* at most GEMM_CHAIN */
    const float *start;
    int64_t start_stride;
    float *out;
    int64_t out_stride;
    int64_t rows;
    int64_t columns;
    /* What to prefetch: by turns, of the next rows and of the next block. `left` stands for none.
     */
    const char *runs[RUNS];
} micro_tile;

/* Rows past the last are computed as copies of it. */
VEC_INLINE void start_chain(const micro_tile *p, vec sums[ROWS][VECTORS], const float *left[ROWS]) {
    FOR_EACH_REGISTER (row, ROWS, ROWS) {
        left[row] = p->left + min_i64(row, p->rows - 1) * p->left_stride;
        FOR_EACH_REGISTER (v, VECTORS, VECTORS)
            sums[row][v] = (vec){0};
    }
}

VEC_INLINE void add_step(vec sums[ROWS][VECTORS], const float *const left[ROWS], int64_t step,
                         const float *right, int rows, int vectors) {
    vec across[VECTORS];
    FOR_EACH_REGISTER (v, vectors, VECTORS)
        across[v] = vec_load(right + v * LANES, LANES);
    FOR_EACH_REGISTER (row, rows, ROWS) {
        vec factor = vec_of(left[row][step]);
        FOR_EACH_REGISTER (v, vectors, VECTORS)
            sums[row][v] = vec_fma(factor, across[v], sums[row][v]);
    }
}

/* Stores a micro-tile that the edge of the result cuts short. It is not inlined, so that the sums
 * need not be saved around its calls. */
static __attribute__((noinline)) void store_edge(const micro_tile *p, vec sums[ROWS][VECTORS]) {
    for (int64_t row = 0; row < p->rows; row++)
        for (int64_t column = 0; column < p->columns; column += LANES)
            sums[row][column / LANES] +=
                vec_load(p->start + row * p->start_stride + column, p->columns - column);
    for (int64_t row = 0; row < p->rows; row++)
        for (int64_t column = 0; column < p->columns; column += LANES)
            vec_store(p->out + row * p->out_stride + column, sums[row][column / LANES],
                      p->columns - column);
}

VEC_INLINE void store_sums(const micro_tile *p, vec sums[ROWS][VECTORS], int rows, int vectors) {
    if (p->rows < rows || p->columns < vectors * LANES) {
        vec edge[ROWS][VECTORS];
        FOR_EACH_REGISTER (row, rows, ROWS)
            FOR_EACH_REGISTER (v, vectors, VECTORS)
                edge[row][v] = sums[row][v];
        store_edge(p, edge);
        return;
    }
    const micro_tile own = *p;
    FOR_EACH_REGISTER (row, rows, ROWS)
        FOR_EACH_REGISTER (v, vectors, VECTORS)
            sums[row][v] += vec_load(own.start + row * own.start_stride + v * LANES, LANES);
    FOR_EACH_REGISTER (row, rows, ROWS)
        FOR_EACH_REGISTER (v, vectors, VECTORS)
            vec_store(own.out + row * own.out_stride + v * LANES, sums[row][v], LANES);
}

/* Prefetches the cache lines of a row of `vectors` vectors, into the L1 cache. */
VEC_INLINE void prefetch_vectors(const float *row, int vectors) {
    FOR_EACH_REGISTER (line, divide_up(vectors * LANES, GEMM_LINE), VECTORS)
        __builtin_prefetch(row + line * GEMM_LINE);
}

/* Without rounds: prefetches the result and the next block. The hardware finds the next rows. */
VEC_INLINE void prefetch_at_once(const micro_tile *p, int rows, int vectors) {
    FOR_EACH_REGISTER (row, rows, ROWS)
        __builtin_prefetch(p->out + min_i64(row, p->rows - 1) * p->out_stride + vectors * LANES -
                           1);
    if (p->runs[1] != (const char *)p->left)
        for (int64_t step = 0; step < p->depth; step += GEMM_LINE)
            __builtin_prefetch(p->runs[1] + step * sizeof(float), 0, 2);
}

VEC_INLINE void add_chain(const micro_tile *p, int rows, int vectors) {
    vec sums[ROWS][VECTORS];
    const float *left[ROWS];
    start_chain(p, sums, left);
    const float *right = p->right;
    int64_t step = 0;
    if (!HAS_ROUNDS)
        prefetch_at_once(p, rows, vectors);
    const float *out = p->out;
    while (step + ROUND <= (HAS_ROUNDS ? p->depth : 0)) {
        FOR_EACH_REGISTER (run, RUNS, RUNS)
            __builtin_prefetch(p->runs[run] + step * sizeof(float), 0, 2);
        if (step < p->rows * ROUND) { /* each of the first rounds prefetches a row of the result */
            prefetch_vectors(out, vectors);
            __builtin_prefetch(out + vectors * LANES - 1);
            out += p->out_stride;
        }
#pragma GCC unroll 1
        do {
            prefetch_vectors(right + STEPS_AHEAD * COLUMNS, vectors);
            add_step(sums, left, step, right, rows, vectors);
            right += COLUMNS;
        } while (++step % ROUND != 0);
    }
#pragma GCC unroll 1
    for (int64_t depth = p->depth; step < depth; step++, right += COLUMNS) {
        prefetch_vectors(right + STEPS_AHEAD * COLUMNS, vectors);
        add_step(sums, left, step, right, rows, vectors);
    }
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

/* The micro-kernel for TALL_ROWS rows of one vector. With half as many sums, each multiply-add
 * would wait for the one before. */
static __attribute__((noinline)) void tall_micro_kernel(const micro_tile *p) {
    vec upper[ROWS][VECTORS];
    vec lower[ROWS][VECTORS];
    const float *left[ROWS];
    start_chain(p, upper, left);
    start_chain(p, lower, left);
    const float *right = p->right;
    int64_t down = ROWS * p->left_stride;
#pragma GCC unroll 1
    for (int64_t step = 0, depth = p->depth; step < depth; step++, right += COLUMNS) {
        add_step(upper, left, step, right, ROWS, 1);
        add_step(lower, left, step + down, right, ROWS, 1);
    }
    micro_tile half = *p;
    half.rows = ROWS;
    vec waiting[ROWS][VECTORS];
    FOR_EACH_REGISTER (row, ROWS, ROWS)
        waiting[row][0] = lower[row][0];
    store_sums(&half, upper, ROWS, 1);
    half.start += ROWS * half.start_stride;
    half.out += ROWS * half.out_stride;
    store_sums(&half, waiting, ROWS, 1);
}

/* The micro-kernel for the first use of a whole panel, which it packs from row-major float32 behind
 * the arithmetic. It also prefetches the next panel. */
static __attribute__((noinline)) void packing_micro_kernel(const micro_tile *p, const float *from,
                                                           int64_t stride) {
    vec sums[ROWS][VECTORS];
    const float *left[ROWS];
    start_chain(p, sums, left);
    float *panel = p->right;
#pragma GCC unroll 1
    for (int64_t step = 0, depth = p->depth; step < depth; step++, panel += COLUMNS) {
        const float *row = from + step * stride;
        prefetch_vectors(row + STEPS_AHEAD * stride, VECTORS);
        prefetch_vectors(panel + STEPS_AHEAD * COLUMNS, VECTORS);
        FOR_EACH_REGISTER (line, divide_up(COLUMNS, GEMM_LINE), VECTORS)
            __builtin_prefetch(row + COLUMNS + line * GEMM_LINE, 0, 2);
        vec across[VECTORS];
        FOR_EACH_REGISTER (v, VECTORS, VECTORS) {
            across[v] = vec_load(row + v * LANES, LANES);
            vec_store(panel + v * LANES, across[v], LANES);
        }
        add_step(sums, left, step, (const float *)across, ROWS, VECTORS);
    }
    store_sums(p, sums, ROWS, VECTORS);
}
