/* The float32 GEMM's blocking.
 *
 * A block of the right matrix is packed to stay in the L2 cache, and a few rows of the left matrix
 * at a time pass over it, so that the result is written along its rows. The next rows and the next
 * block are prefetched behind the arithmetic. So a GEMM of few rows, as with a small micro-batch,
 * does not wait for its weights to come from memory. */
#include "kernels/vector/gemm_micro.h"
#include "kernels/vector/gemm_pack.h"
#include "kernels/vector/gemv.h"

/* The part of a tile's work for which the right matrix is packed once. */
typedef struct gemm_block {
    int64_t row;
    int64_t step;
    int64_t column;
    int64_t rows; /* 0 after the last block */
    int64_t depth;
    int64_t columns;
} gemm_block;

/* Memory that is still to be prefetched. */
typedef struct prefetch_cursor {
    const char *line;
    int64_t lines;
    int64_t stride; /* this and the next two are in bytes */
    int64_t length;
    int64_t at;
} prefetch_cursor;

static prefetch_cursor prefetch_matrix(strided_matrix m, int64_t rows, int64_t columns) {
    matrix_lines lines = lines_of(m, rows, columns);
    return (prefetch_cursor){.line = lines.first,
                             .lines = lines.count,
                             .stride = lines.stride,
                             .length = format_bytes(m.format, lines.length)};
}

/* What the next block will pack. */
typedef struct coming_operands {
    prefetch_cursor right;
    prefetch_cursor left;
} coming_operands;

/* The runs of consecutive micro-tiles, which lie a line of a matrix apart. */
typedef struct prefetch_runs {
    const char *first;
    int64_t stride; /* in bytes */
} prefetch_runs;

/* Takes a run of `depth` floats from each of the next `lines` lines. */
VEC_INLINE prefetch_runs take_runs(prefetch_cursor *next, int64_t lines, int64_t depth) {
    prefetch_runs taken = {.first = next->line + next->at, .stride = next->stride};
    next->at += depth * (int64_t)sizeof(float);
    if (next->at >= next->length) {
        next->at = 0;
        next->lines -= lines;
        next->line += next->lines > 0 ? lines * next->stride : 0;
    }
    return taken;
}

/* Fills in the sizes of the block that begins at a place. A short last chain joins the block before
 * it, which spares a pass over the result. */
static gemm_block block_at(const gemm_tile_arguments *a, int64_t row, int64_t step,
                           int64_t column) {
    int64_t rows = a->rows - row;
    if (!is_float32_by_rows(a->left) && rows > GEMM_BLOCK_ROWS)
        rows = round_up(divide_up(rows, divide_up(rows, GEMM_BLOCK_ROWS)), ROWS);
    return (gemm_block){.row = row,
                        .step = step,
                        .column = column,
                        .rows = rows,
                        .depth = a->depth - step <= GEMM_BLOCK_DEPTH ? a->depth - step : GEMM_CHAIN,
                        .columns = min_i64(a->columns - column, GEMM_BLOCK_COLUMNS)};
}

static gemm_block block_after(const gemm_tile_arguments *a, gemm_block b) {
    if (b.column + b.columns < a->columns)
        return block_at(a, b.row, b.step, b.column + b.columns);
    if (b.step + b.depth < a->depth)
        return block_at(a, b.row, b.step + b.depth, 0);
    return block_at(a, b.row + b.rows, 0, 0);
}

/* A block, with its operands ready for the micro-kernel. */
typedef struct packed_block {
    gemm_block at;
    strided_matrix left;   /* row-major float32 */
    packed_panels right;   /* the low-rank term's rows follow the block's own */
    int64_t rank;          /* of the term, if it is added in this block */
    const float *unpacked; /* the right matrix, if the first rows are to pack it; or NULL */
    coming_operands *coming;
} packed_block;

static strided_matrix prepare_left(const gemm_tile_arguments *a, gemm_block b, float *scratch) {
    strided_matrix left = matrix_from(a->left, b.row, b.step);
    if (is_float32_by_rows(left))
        return left;
    packed_panels copy = {.data = scratch, .width = round_up(b.depth, 2 * GEMM_LINE) + GEMM_LINE};
    if (b.column == 0)
        pack_block(copy, left, b.rows, b.depth);
    return (strided_matrix){.data = copy.data, .row_stride = copy.width, .column_stride = 1};
}

static packed_block prepare_block(const gemm_tile_arguments *a, gemm_block b, float *scratch) {
    int64_t rank = b.step + b.depth == a->depth ? a->term.rank : 0;
    packed_block found = {
        .at = b,
        .left = prepare_left(a, b, scratch + GEMM_PACKED_RIGHT),
        .right = {.data = scratch,
                  .width = COLUMNS,
                  .stride = round_up(b.depth + rank, GEMM_LINE) * COLUMNS + GEMM_LINE},
        .rank = rank};
    strided_matrix right = matrix_from(a->right, b.step, b.column);
    int64_t panels = is_float32_by_rows(right) ? b.columns / COLUMNS : 0;
    if (panels > 0)
        found.unpacked = (const float *)right.data + right.first;
    packed_panels rest = found.right;
    rest.data += panels * rest.stride;
    if (panels * COLUMNS < b.columns)
        pack_block(rest, matrix_from(right, 0, panels * COLUMNS), b.depth,
                   b.columns - panels * COLUMNS);
    packed_panels term = found.right;
    term.data += b.depth * COLUMNS;
    if (rank > 0)
        pack_block(term, matrix_from(term_right(&a->term), 0, b.column), rank, b.columns);
    return found;
}

/* The lines of a matrix in which a row of micro-tiles has its runs. */
static int64_t lines_at_once(gemm_block b) {
    return divide_up(b.columns, COLUMNS) * (RUNS / 2);
}

/* A call would cost AVX2's small micro-tile 2% of its time, so a whole one is inlined there. */
VEC_INLINE void multiply_micro_tile(const micro_tile *p) {
    if (HAS_ROUNDS) {
        (p->rows > ROWS ? tall_micro_kernel : micro_kernel)(p);
    } else if (p->rows == ROWS && p->columns == COLUMNS) {
        add_chain(p, ROWS, VECTORS);
    } else {
        micro_tile copy = *p; /* so that the original can stay in registers */
        (p->rows > ROWS ? tall_micro_kernel : micro_kernel)(&copy);
    }
}

/* Adds a chain to the micro-tiles of `p`'s rows, across the block. Half of their runs lie in the
 * rows from `next_left` on, and half in what is coming. The runs only move on by a stride, as every
 * instruction between two micro-kernels delays the arithmetic. */
VEC_INLINE void multiply_across(micro_tile p, const packed_block *b, const float *next_left) {
    int64_t lines = lines_at_once(b->at);
    prefetch_cursor *coming = b->coming->right.lines > 0 ? &b->coming->right : &b->coming->left;
    prefetch_runs halves[] = {
        {.first = (const char *)next_left, .stride = p.left_stride * (int64_t)sizeof(float)},
        coming->lines > 0 ? take_runs(coming, lines, p.depth)
                          : (prefetch_runs){.first = (const char *)p.left}};
    FOR_EACH_REGISTER (run, RUNS, RUNS)
        p.runs[run] = halves[run % 2].first + run / 2 * halves[run % 2].stride;
    for (int64_t remaining = b->at.columns;; remaining -= COLUMNS) {
        p.columns = min_i64(remaining, COLUMNS);
        multiply_micro_tile(&p);
        if (remaining <= COLUMNS)
            return;
        FOR_EACH_REGISTER (run, RUNS, RUNS)
            p.runs[run] += RUNS / 2 * halves[run % 2].stride;
        p.right += b->right.stride;
        p.start += COLUMNS;
        p.out += COLUMNS;
    }
}

/* As multiply_across, for the first rows of a block whose whole panels are yet to be packed. */
static void pack_across(micro_tile p, const packed_block *b, const float *from, int64_t stride) {
    for (int run = 0; run < RUNS; run++)
        p.runs[run] = (const char *)p.left;
    for (int64_t column = 0; column < b->at.columns; column += COLUMNS) {
        micro_tile own = p;
        own.right += column / COLUMNS * b->right.stride;
        own.start += column;
        own.out += column;
        own.columns = min_i64(b->at.columns - column, COLUMNS);
        if (own.columns == COLUMNS)
            packing_micro_kernel(&own, from + column, stride);
        else
            micro_kernel(&own);
    }
}

/* Multiplies as many rows of a block as a micro-tile has, from its row number `row` on. */
static void multiply_rows(const gemm_tile_arguments *a, const packed_block *b, int64_t row,
                          int64_t rows) {
    static const float ZEROS[GEMM_BLOCK_COLUMNS];
    gemm_block at = b->at;
    int64_t next_row = row + rows < at.rows ? row + rows : 0;
    float *out = a->out + (at.row + row) * a->out_stride + at.column;
    micro_tile p = {.left_stride = b->left.row_stride,
                    .start = out,
                    .start_stride = a->out_stride,
                    .out = out,
                    .out_stride = a->out_stride,
                    .rows = rows};
    if (at.step == 0 && !a->accumulates) {
        p.start = a->bias ? a->bias + at.column : ZEROS;
        p.start_stride = 0;
    }
    for (int64_t step = 0; step < at.depth; step += GEMM_CHAIN) {
        p.left = (const float *)b->left.data + matrix_from(b->left, row, step).first;
        p.right = b->right.data + step * COLUMNS;
        p.depth = min_i64(at.depth - step, GEMM_CHAIN);
        if (row == 0 && b->unpacked)
            pack_across(p, b, b->unpacked + step * a->right.row_stride, a->right.row_stride);
        else
            multiply_across(p, b, p.left + (next_row - row) * p.left_stride);
        p.start = out;
        p.start_stride = a->out_stride;
    }
    if (b->rank == 0)
        return;
    p.left = (const float *)a->term.left + (at.row + row) * b->rank;
    p.left_stride = b->rank;
    p.right = b->right.data + at.depth * COLUMNS;
    p.depth = b->rank;
    multiply_across(p, b, p.left);
}

static coming_operands operands_to_pack(const gemm_tile_arguments *a, gemm_block b) {
    coming_operands found = {0};
    if (b.rows == 0)
        return found;
    found.right = prefetch_matrix(matrix_from(a->right, b.step, b.column), b.depth, b.columns);
    if (b.column == 0 && !is_float32_by_rows(a->left))
        found.left = prefetch_matrix(matrix_from(a->left, b.row, b.step), b.rows, b.depth);
    return found;
}

/* The rows of a block whose micro-tiles can prefetch all that is `coming`. */
static int64_t count_rows_to_prefetch(gemm_block b, prefetch_cursor coming) {
    int64_t run_bytes = min_i64(b.depth, GEMM_CHAIN) * (int64_t)sizeof(float);
    return divide_up(coming.lines, lines_at_once(b)) * divide_up(coming.length, run_bytes) * ROWS;
}

/* The rows of the next micro-tile, where `remaining` are left. Two short ones waste less than a
 * whole one and a short one. */
static int64_t count_tile_rows(gemm_block b, int64_t remaining) {
    if (b.columns <= LANES && remaining >= TALL_ROWS)
        return TALL_ROWS;
    if (remaining <= ROWS)
        return remaining;
    return remaining <= 2 * SHORT_ROWS ? SHORT_ROWS : ROWS;
}

/* The last rows prefetch what is coming, so that it is not evicted again before its use. */
static void multiply_block(const gemm_tile_arguments *a, packed_block b, coming_operands coming) {
    coming_operands nothing = {0};
    int64_t first_prefetching = b.at.rows - ROWS - count_rows_to_prefetch(b.at, coming.right) -
                                count_rows_to_prefetch(b.at, coming.left);
    for (int64_t row = 0, rows; row < b.at.rows; row += rows) {
        rows = count_tile_rows(b.at, b.at.rows - row);
        b.coming = row >= first_prefetching ? &coming : &nothing;
        multiply_rows(a, &b, row, rows);
    }
}

void KERNEL(gemm)(const void *arguments, piece part) {
    const gemm_tile_arguments *a = arguments;
    if (a->rows == 1 || a->depth == 0) {
        for (int64_t row = 0; row < a->rows; row++)
            KERNEL(gemv)(a, row, part.scratch);
        return;
    }
    for (gemm_block b = block_at(a, 0, 0, 0), next; b.rows > 0; b = next) {
        next = block_after(a, b);
        multiply_block(a, prepare_block(a, b, part.scratch), operands_to_pack(a, next));
    }
}
