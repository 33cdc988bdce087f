/* A row times a matrix. That uses each element of the matrix once, so it packs none, and reads them
 * in the order in which they lie in memory. */
#include "kernels/vector/gemv.h"

#include "kernels/vector/widen.h"

enum {
    BLOCK_DEPTH = 64 * GEMM_CHAIN, /* of the row, which is widened into the scratch */
    BLOCK_COLUMNS = 4096,          /* whose chains stay in the L1 cache */
    STEPS = 8                      /* that are added to those chains in one pass */
};

_Static_assert(BLOCK_DEPTH + BLOCK_COLUMNS <= GEMM_PACKED_RIGHT, "the scratch is too small");

/* The chains of LANES columns, from `column` on, over the steps from `first` up to `end`. The next
 * columns are prefetched in the order of their addresses, which suits the memory best. */
VEC_INLINE vec sum_chains(const float *x, const matrix_lines *m, int64_t column, int64_t first,
                          int64_t end, gemm_format format) {
    const char *coming = m->first + min_i64(column + LANES, m->count - 1) * m->stride;
    vec chains = {0};
    for (int64_t step = first; step < end; step += LANES) {
#pragma GCC unroll 16
        for (int64_t at = 0; at < format_bytes(format, LANES * LANES); at += CACHE_LINE)
            __builtin_prefetch(coming + format_bytes(format, step * LANES) + at, 0, 2);
        vec square[LANES];
        widen_transposed(square, m, column, step, format);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            if (__builtin_expect(step + LANES <= end, true) || step + i < end)
                chains = vec_fma(vec_of(x[step + i]), square[i], chains);
    }
    return chains;
}

VEC_INLINE void add_by_columns(float *out, const float *x, matrix_lines m, gemm_format format) {
    for (int64_t column = 0; column < m.count; column += LANES) {
        vec total = vec_load(out + column, m.count - column);
        for (int64_t step = 0; step < m.length; step += GEMM_CHAIN)
            total += sum_chains(x, &m, column, step, min_i64(step + GEMM_CHAIN, m.length), format);
        vec_store(out + column, total, m.count - column);
    }
}

VEC_INLINE void extend_chains(float *chains, const float *x, const matrix_lines *m, int64_t first,
                              int steps, gemm_format format) {
    const char *line = m->first + first * m->stride;
    const char *coming = first + 2 * steps <= m->count ? line + steps * m->stride : line;
    for (int64_t column = 0; column < m->length; column += LANES) {
        vec sums = vec_load(chains + column, LANES);
#pragma GCC unroll STEPS
        for (int i = 0; i < steps; i++) {
            __builtin_prefetch(coming + i * m->stride + format_bytes(format, column), 0, 2);
            vec part = widen(line + i * m->stride, m->skipped + column, m->length - column, format);
            sums = vec_fma(vec_of(x[first + i]), part, sums);
        }
        vec_store(chains + column, sums, LANES);
    }
}

VEC_INLINE void add_by_rows(float *out, float *chains, const float *x, matrix_lines m,
                            gemm_format format) {
    for (int64_t step = 0; step < m.count;) {
        int64_t end = min_i64(step + GEMM_CHAIN, m.count);
        memset(chains, 0, (size_t)round_up(m.length, LANES) * sizeof *chains);
        for (; step + STEPS <= end; step += STEPS)
            extend_chains(chains, x, &m, step, STEPS, format);
        for (; step < end; step++)
            extend_chains(chains, x, &m, step, 1, format);
        for (int64_t i = 0; i < m.length; i += LANES)
            vec_store(out + i, vec_load(out + i, m.length - i) + vec_load(chains + i, LANES),
                      m.length - i);
    }
}

static void widen_row(float *to, strided_matrix from, int64_t count) {
    const char *first = (const char *)from.data + format_bytes(from.format, from.first);
    int64_t run = from.column_stride == 1 ? LANES : 1;
    for (int64_t i = 0; i < count; i += run) {
        const char *next = first + format_bytes(from.format, i * from.column_stride);
        vec_store(to + i, widen(next, 0, min_i64(run, count - i), from.format), run);
    }
}

/* Adds left [1, depth] * right [depth, columns] to `out`. */
static void add_product(float *out, strided_matrix left, strided_matrix right, int64_t depth,
                        int64_t columns, float *scratch) {
    float *x = scratch;
    float *chains = scratch + BLOCK_DEPTH;
    for (int64_t step = 0; step < depth; step += BLOCK_DEPTH) {
        int64_t steps = min_i64(BLOCK_DEPTH, depth - step);
        widen_row(x, matrix_from(left, 0, step), steps);
        for (int64_t column = 0; column < columns; column += BLOCK_COLUMNS) {
            matrix_lines lines = lines_of(matrix_from(right, step, column), steps,
                                          min_i64(BLOCK_COLUMNS, columns - column));
            if (right.column_stride == 1)
                WITH_FORMAT(right.format, add_by_rows, out + column, chains, x, lines);
            else
                WITH_FORMAT(right.format, add_by_columns, out + column, x, lines);
        }
    }
}

void KERNEL(gemv)(const gemm_tile_arguments *a, int64_t row, float *scratch) {
    float *out = a->out + row * a->out_stride;
    if (a->bias)
        memcpy(out, a->bias, (size_t)a->columns * sizeof *out);
    else if (!a->accumulates)
        memset(out, 0, (size_t)a->columns * sizeof *out);
    add_product(out, matrix_from(a->left, row, 0), a->right, a->depth, a->columns, scratch);
    add_product(out, matrix_from(term_left(&a->term), row, 0), term_right(&a->term), a->term.rank,
                a->columns, scratch);
}
