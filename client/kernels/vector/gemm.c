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

/* Gives a micro-tile its runs from number `taken` up to `most`, and returns how many it then has.
 */
VEC_INLINE int take_runs(micro_tile *p, int taken, int most, prefetch_cursor *next) {
    for (; taken < most && next->lines > 0; taken++) {
        p->runs[taken] = next->line + next->at;
        next->at += p->depth * (int64_t)sizeof(float);
        if (next->at < next->length)
            continue;
        next->at = 0;
        next->lines--;
        next->line += next->lines > 0 ? next->stride : 0;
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
    prefetch_cursor *next_right;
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

/* Adds a chain to the micro-tiles of `p`'s rows, across the block. */
VEC_INLINE void multiply_across(micro_tile p, const packed_block *b, prefetch_cursor *next_left) {
    for (int64_t remaining = b->at.columns;; remaining -= COLUMNS) {
        p.columns = min_i64(remaining, COLUMNS);
        int taken = take_runs(&p, 0, RUNS / 2, next_left);
        for (taken = take_runs(&p, taken, RUNS, b->next_right); taken < RUNS; taken++)
            p.runs[taken] = (const char *)p.left;
        (p.rows > ROWS ? tall_micro_kernel : micro_kernel)(&p);
        if (remaining <= COLUMNS)
            return;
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
    prefetch_cursor next_left = prefetch_matrix(matrix_from(b->left, next_row, 0),
                                                min_i64(ROWS, at.rows - next_row), at.depth);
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
            multiply_across(p, b, &next_left);
        p.start = out;
        p.start_stride = a->out_stride;
    }
    if (b->rank == 0)
        return;
    p.left = (const float *)a->term.left + (at.row + row) * b->rank;
    p.left_stride = b->rank;
    p.right = b->right.data + at.depth * COLUMNS;
    p.depth = b->rank;
    multiply_across(p, b, &(prefetch_cursor){0});
}

/* The rows of a block whose micro-tiles can prefetch all that is `coming`. The last ones do, so
 * that it is not evicted again before its use. */
static int64_t count_rows_to_prefetch(gemm_block b, prefetch_cursor coming) {
    int64_t runs = coming.lines * divide_up(coming.length, GEMM_CHAIN * sizeof(float));
    return (divide_up(runs, divide_up(b.columns, COLUMNS) * (RUNS / 2)) + 1) * ROWS;
}

void KERNEL(gemm)(const void *arguments, piece part) {
    const gemm_tile_arguments *a = arguments;
    if (a->rows == 1 || a->depth == 0) {
        for (int64_t row = 0; row < a->rows; row++)
            KERNEL(gemv)(a, row, part.scratch);
        return;
    }
    for (gemm_block b = block_at(a, 0, 0, 0), next; b.rows > 0; b = next) {
        packed_block packed = prepare_block(a, b, part.scratch);
        next = block_after(a, b);
        prefetch_cursor nothing = {0};
        prefetch_cursor coming = nothing;
        if (next.rows > 0)
            coming = prefetch_matrix(matrix_from(a->right, next.step, next.column), next.depth,
                                     next.columns);
        int64_t first_prefetching = b.rows - count_rows_to_prefetch(b, coming);
        for (int64_t row = 0, rows; row < b.rows; row += rows) {
            bool is_tall = b.columns <= LANES && b.rows - row >= TALL_ROWS;
            rows = is_tall ? TALL_ROWS : min_i64(ROWS, b.rows - row);
            packed.next_right = row >= first_prefetching ? &coming : &nothing;
            multiply_rows(a, &packed, row, rows);
        }
    }
}
