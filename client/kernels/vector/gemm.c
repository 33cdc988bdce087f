/* Our own float32 GEMM, whose sums stay in registers, a micro-tile of the result at a time.
 *
 * A block of the left matrix is packed to stay in the L2 cache. The right one is packed a panel at
 * a time, just before its use, while the next panel is prefetched behind the arithmetic. So a GEMM
 * of few rows, as with a small micro-batch, does not wait for its weights to come from memory.
 *
 * The order of an element's sum depends on the depth alone, so any cut of the result among threads
 * gives the same bits. */
#include "kernels/math/gemm.h"
#include "kernels/vector/transpose.h"

#if LANES == GEMM_LANES

enum {
    ROWS = 12,   /* of a micro-tile */
    VECTORS = 2, /* across a micro-tile */
    COLUMNS = VECTORS * LANES,
    DEPTH = GEMM_BLOCK_DEPTH,
    BLOCK_ROWS = GEMM_BLOCK_ROWS,
    LINE = 64 / sizeof(float),
    /* How far ahead the packed matrices are prefetched, in floats. */
    LEFT_AHEAD = 2 * ROWS * LANES,
    RIGHT_AHEAD = 8 * COLUMNS,
    ROWS_AHEAD = 2, /* how far ahead a matrix that is being packed is prefetched */
    /* Cache lines to prefetch: enough to have the next panel by the end of a block. */
    LINES_PER_SQUARE = 3
};

/* Memory to prefetch, a cache line at a time: `runs` stretches that lie `stride` apart. */
typedef struct prefetch_cursor {
    const float *run;
    int64_t at;
    int64_t length;
    int64_t stride;
    int64_t runs;
} prefetch_cursor;

VEC_INLINE void prefetch_line(prefetch_cursor *next) {
    if (next->runs == 0)
        return;
    __builtin_prefetch(next->run + next->at, 0, 2);
    next->at += LINE;
    if (next->at < next->length + LINE - 1)
        return;
    next->at = 0;
    next->run += next->stride;
    next->runs--;
}

typedef struct micro_tile {
    const float *left;  /* packed */
    const float *right; /* packed */
    int64_t depth;
    const float *start; /* what is added to the sums: the bias, the earlier sums, or NULL */
    int64_t start_stride;
    float *out;
    int64_t out_stride;
    int64_t rows;
    int64_t columns;
} micro_tile;

/* Adds one step of the depth to the sums. A packed micro-panel of the left matrix is a series of
 * squares of ROWS by LANES steps, each row-major or column-major as the matrix is. */
VEC_INLINE void add_step(vec sums[ROWS][VECTORS], int rows, bool is_by_rows, const float *square,
                         int64_t step, const float *right) {
    vec across[VECTORS];
#pragma GCC unroll VECTORS
    for (int v = 0; v < VECTORS; v++)
        across[v] = vec_load(right + step * COLUMNS + v * LANES, LANES);
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
        vec factor = vec_of(square[is_by_rows ? row * LANES + step : step * ROWS + row]);
#pragma GCC unroll VECTORS
        for (int v = 0; v < VECTORS; v++)
            sums[row][v] = vec_fma(factor, across[v], sums[row][v]);
    }
}

/* Stores a micro-tile that the edge of the result cuts short. It is not inlined, so that the sums
 * need not be saved around its calls. */
static __attribute__((noinline)) void store_edge(const micro_tile *p, vec sums[ROWS][VECTORS]) {
    for (int64_t row = 0; row < p->rows; row++) {
        for (int64_t column = 0; column < p->columns; column += LANES) {
            vec sum = sums[row][column / LANES];
            if (p->start)
                sum += vec_load(p->start + row * p->start_stride + column, p->columns - column);
            vec_store(p->out + row * p->out_stride + column, sum, p->columns - column);
        }
    }
}

VEC_INLINE void store_micro_tile(const micro_tile *p, vec sums[ROWS][VECTORS], int rows) {
    vec edge[ROWS][VECTORS];
    bool is_whole = p->rows == rows && p->columns == COLUMNS;
    const micro_tile own = *p;
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll VECTORS
        for (int v = 0; v < VECTORS; v++) {
            vec sum = sums[row][v];
            if (is_whole && own.start)
                sum += vec_load(own.start + row * own.start_stride + v * LANES, LANES);
            if (is_whole)
                vec_store(own.out + row * own.out_stride + v * LANES, sum, LANES);
            else
                edge[row][v] = sum;
        }
    }
    if (!is_whole)
        store_edge(p, edge);
}

VEC_INLINE void multiply_rows(const micro_tile *p, int rows, bool is_by_rows,
                              prefetch_cursor *coming) {
    vec sums[ROWS][VECTORS];
#pragma GCC unroll ROWS
    for (int row = 0; row < rows; row++)
#pragma GCC unroll VECTORS
        for (int v = 0; v < VECTORS; v++)
            sums[row][v] = (vec){0};
    prefetch_cursor next = *coming;
    const float *square = p->left;
    const float *right = p->right;
    int64_t row = 0;
    for (int64_t left = p->depth; left > 0; left -= LANES, row++) {
        for (int line = 0; line < LINES_PER_SQUARE; line++)
            prefetch_line(&next);
        for (int at = 0; row < p->rows && at <= COLUMNS; at += LINE)
            __builtin_prefetch(p->out + row * p->out_stride + min_i64(at, COLUMNS - 1), 1, 2);
#pragma GCC unroll 4
        for (int64_t step = 0; step < LANES; step++) {
            __builtin_prefetch(square + LEFT_AHEAD + step * ROWS);
            __builtin_prefetch(right + RIGHT_AHEAD + step * COLUMNS);
            __builtin_prefetch(right + RIGHT_AHEAD + step * COLUMNS + LINE);
            add_step(sums, rows, is_by_rows, square, step, right);
        }
        square += ROWS * LANES;
        right += LANES * COLUMNS;
    }
    *coming = next;
    store_micro_tile(p, sums, rows);
}

static __attribute__((noinline)) void micro_kernel(const micro_tile *p, bool is_by_rows,
                                                   prefetch_cursor *next) {
    if (p->rows <= ROWS / 3 && is_by_rows)
        multiply_rows(p, ROWS / 3, true, next);
    else if (is_by_rows)
        multiply_rows(p, ROWS, true, next);
    else
        multiply_rows(p, ROWS, false, next);
}

/* This and the other packing functions fill what lies past the matrix with zeros. */
static void pack_left_by_rows(float *packed, strided_matrix m, int64_t rows, int64_t depth) {
    for (int64_t row = 0; row < round_up(rows, ROWS); row++) {
        float *to = packed + row / ROWS * ROWS * round_up(depth, LANES) + row % ROWS * LANES;
        for (int64_t step = 0; step < depth; step += LANES) {
            __builtin_prefetch(m.data + min_i64(row + ROWS_AHEAD, rows - 1) * m.row_stride + step);
            vec part =
                row < rows ? vec_load(m.data + row * m.row_stride + step, depth - step) : (vec){0};
            vec_store(to + step * ROWS, part, LANES);
        }
    }
}

static void pack_left_by_columns(float *packed, strided_matrix m, int64_t rows, int64_t depth) {
    int64_t padded = round_up(depth, LANES);
    for (int64_t step = 0; step < padded; step++) {
        for (int64_t row = 0; row < rows; row += ROWS) {
            float *to = packed + row * padded + step * ROWS;
            __builtin_prefetch(m.data + min_i64(step + ROWS_AHEAD, depth - 1) * m.column_stride +
                               row);
            if (step < depth && row + ROWS <= rows) {
                memcpy(to, m.data + step * m.column_stride + row, ROWS * sizeof *to);
                continue;
            }
            for (int64_t i = 0; i < ROWS; i++)
                to[i] =
                    step < depth && row + i < rows ? m.data[step * m.column_stride + row + i] : 0;
        }
    }
}

VEC_INLINE void pack_square(float *to, strided_matrix m, int64_t depth, int64_t columns) {
    bool is_transposed = m.column_stride != 1;
    int64_t stride = is_transposed ? m.column_stride : m.row_stride;
    int64_t count = is_transposed ? columns : depth;
    int64_t length = is_transposed ? depth : columns;
    vec square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] = i < count && length > 0 ? vec_load(m.data + i * stride, length) : (vec){0};
    if (is_transposed)
        transpose_registers(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        vec_store(to + i * COLUMNS, square[i], LANES);
}

static strided_matrix from_element(strided_matrix m, int64_t row, int64_t column) {
    m.data += row * m.row_stride + column * m.column_stride;
    return m;
}

static void pack_right(float *packed, strided_matrix m, int64_t depth, int64_t columns) {
    for (int64_t step = 0; step < depth; step += LANES) {
        for (int64_t column = 0; column < COLUMNS; column += LANES) {
            float *to = packed + step * COLUMNS + column;
            strided_matrix from = column < columns ? from_element(m, step, column) : m;
            if (depth - step >= LANES && columns - column >= LANES)
                pack_square(to, from, LANES, LANES);
            else
                pack_square(to, from, depth - step, columns - column);
        }
    }
}

static prefetch_cursor describe_panel(strided_matrix m, int64_t depth, int64_t columns) {
    return m.column_stride == 1 ? (prefetch_cursor){.run = m.data,
                                                    .at = 0,
                                                    .length = columns,
                                                    .stride = m.row_stride,
                                                    .runs = depth}
                                : (prefetch_cursor){.run = m.data,
                                                    .at = 0,
                                                    .length = depth,
                                                    .stride = m.column_stride,
                                                    .runs = columns};
}

/* Computes what the micro-tile at `row` and `column` starts from: the bias and the low-rank term.
 * That spares the term a pass of its own over the result. */
static __attribute__((noinline)) void compute_term(const gemm_tile_arguments *a, int64_t row,
                                                   int64_t column, float out[ROWS][COLUMNS]) {
    const float *left = (const float *)a->term.left + row * a->term.rank;
    int64_t last = min_i64(ROWS, a->rows - row) - 1;
    for (int64_t at = column; at < min_i64(column + COLUMNS, a->columns); at += LANES) {
        vec sums[ROWS];
#pragma GCC unroll ROWS
        for (int i = 0; i < ROWS; i++)
            sums[i] = a->bias ? vec_load(a->bias + at, a->columns - at) : (vec){0};
        for (int64_t step = 0; step < a->term.rank; step++) {
            vec right = vec_load((const float *)a->term.right + step * a->term.right_stride + at,
                                 a->columns - at);
#pragma GCC unroll ROWS
            for (int i = 0; i < ROWS; i++)
                sums[i] =
                    vec_fma(vec_of(left[min_i64(i, last) * a->term.rank + step]), right, sums[i]);
        }
#pragma GCC unroll ROWS
        for (int i = 0; i < ROWS; i++)
            vec_store(out[i] + at - column, sums[i], LANES);
    }
}

/* Multiplies one block: the rows from `first_row` on, over the depth from `first_step` on. */
static void gemm_block(const gemm_tile_arguments *a, float *scratch, int64_t first_row,
                       int64_t first_step) {
    int64_t rows = min_i64(BLOCK_ROWS, a->rows - first_row);
    int64_t depth = min_i64(DEPTH, a->depth - first_step);
    int64_t padded = round_up(depth, LANES);
    strided_matrix right = from_element(a->right, first_step, 0);
    float *panel = scratch + BLOCK_ROWS * DEPTH;
    bool is_by_rows = a->left.column_stride == 1;
    _Alignas(vec) float term[ROWS][COLUMNS];
    bool adds_to_out = first_step > 0 || a->accumulates;
    (is_by_rows ? pack_left_by_rows : pack_left_by_columns)(
        scratch, from_element(a->left, first_row, first_step), rows, depth);
    for (int64_t column = 0; column < a->columns; column += COLUMNS) {
        int64_t columns = min_i64(COLUMNS, a->columns - column);
        int64_t next_columns = min_i64(COLUMNS, a->columns - column - COLUMNS);
        prefetch_cursor next = {0};
        if (first_row == 0)
            pack_right(panel, from_element(right, 0, column), depth, columns);
        if (next_columns > 0)
            next = first_row == 0 ? describe_panel(from_element(right, 0, column + COLUMNS), depth,
                                                   next_columns)
                                  : (prefetch_cursor){.run = panel + padded * COLUMNS,
                                                      .at = 0,
                                                      .length = padded * COLUMNS,
                                                      .stride = 0,
                                                      .runs = 1};
        for (int64_t row = 0; row < rows; row += ROWS) {
            micro_tile p = {.left = scratch + row * padded,
                            .right = panel,
                            .depth = depth,
                            .out = a->out + (first_row + row) * a->out_stride + column,
                            .out_stride = a->out_stride,
                            .rows = min_i64(ROWS, rows - row),
                            .columns = columns};
            p.start = adds_to_out ? p.out : a->bias ? a->bias + column : NULL;
            p.start_stride = adds_to_out ? a->out_stride : 0;
            if (first_step == 0 && a->term.rank > 0) {
                compute_term(a, first_row + row, column, term);
                p.start = term[0];
                p.start_stride = COLUMNS;
            }
            micro_kernel(&p, is_by_rows, &next);
        }
        if (a->rows > BLOCK_ROWS) /* then the later blocks use it too */
            panel += padded * COLUMNS;
    }
}

void KERNEL(gemm)(const void *arguments, piece part) {
    const gemm_tile_arguments *a = arguments;
    for (int64_t step = 0; step < a->depth; step += DEPTH)
        for (int64_t row = 0; row < a->rows; row += BLOCK_ROWS)
            gemm_block(a, part.scratch, row, step);
}

#endif
