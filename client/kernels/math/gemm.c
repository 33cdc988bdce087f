/* Cuts a float32 GEMM into a tile for each thread, and launches the family's kernel on them. No cut
 * changes a bit. */
#include "kernels/math/gemm.h"

#include "device/gpu.h"
#include "kernels/family.h"
#include "kernels/math/blas_gemm.h"
#include "kernels/math/gemm_tile.h"
#include "runtime/context.h"

enum {
    /* Reading an element of the right matrix and packing it takes as long as multiplying it by this
     * many rows; and reading one of the left matrix, as multiplying it by this many columns. */
    ROWS_PER_PACKING = 24,
    COLUMNS_PER_READING = 16,
    STEPS_PER_STORE = 16, /* of the depth, that take as long as storing the result */
    ROW_STEP = 24,        /* a multiple of every family's micro-tile, for tiles with many rows */
    /* In multiplications: the least that pays for waking threads, and then for each of them. */
    LEAST_SHARED_COST = 1 << 19,
    LEAST_PIECE_COST = 1 << 13
};

/* How each matrix of the result is cut: into `down` by `across` tiles of nearly one size. */
typedef struct gemm_grid {
    const gemm_arguments *p;
    pool_task *kernel;
    int64_t down;
    int64_t across;
} gemm_grid;

/* The stride along a side of one element is free, and is chosen so that the other side is read as a
 * whole line where it can be. */
static strided_matrix matrix_of(const gemm_arguments *p, const gemm_operand *m, int64_t batch,
                                int64_t rows, int64_t columns) {
    strided_matrix found = {.data = m->data,
                            .format = m->format,
                            .first = gemm_batch_offset(p, m, batch),
                            .row_stride = m->row_stride,
                            .column_stride = m->column_stride};
    if (gemm_is_in_blocks(m->format))
        return found;
    if (columns <= 1)
        found.column_stride = rows > 1 && m->row_stride == 1 ? rows : 1;
    else if (rows <= 1 && m->column_stride != 1)
        found.row_stride = 1;
    return found;
}

/* Where part number `part` of `parts` begins, in a length that is cut at multiples of `step`. */
static int64_t cut_at(int64_t length, int64_t step, int64_t part, int64_t parts) {
    return min_i64(divide_up(length, step) * part / parts * step, length);
}

static gemm_tile_arguments tile_at(const gemm_grid *grid, int64_t number) {
    const gemm_arguments *p = grid->p;
    int64_t across = number % grid->across;
    int64_t down = number / grid->across % grid->down;
    int64_t batch = number / grid->across / grid->down;
    int64_t row_step = p->rows >= 16 * ROW_STEP * grid->down ? ROW_STEP : 1;
    int64_t row = cut_at(p->rows, row_step, down, grid->down);
    int64_t column = cut_at(p->columns, GEMM_COLUMN_STEP, across, grid->across);
    gemm_tile_arguments tile = {
        .left = matrix_from(matrix_of(p, &p->a, batch, p->rows, p->depth), row, 0),
        .right = matrix_from(matrix_of(p, &p->b, batch, p->depth, p->columns), 0, column),
        .bias = p->bias ? (const float *)p->bias + column : NULL,
        .accumulates = p->accumulates,
        .term = p->term,
        .out = (float *)p->out + (batch * p->rows + row) * gemm_out_stride(p) + column,
        .out_stride = gemm_out_stride(p),
        .rows = cut_at(p->rows, row_step, down + 1, grid->down) - row,
        .columns = cut_at(p->columns, GEMM_COLUMN_STEP, across + 1, grid->across) - column,
        .depth = p->depth};
    if (p->term.rank > 0) {
        tile.term.left = (const float *)p->term.left + row * p->term.rank;
        tile.term.right = (const float *)p->term.right + column;
    }
    return tile;
}

static void gemm_tiles(const void *arguments, piece part) {
    const gemm_grid *grid = arguments;
    for (int64_t number = part.begin; number < part.end; number++) {
        gemm_tile_arguments tile = tile_at(grid, number);
        grid->kernel(&tile, (piece){.end = 1, .scratch = part.scratch});
    }
}

/* The time of the largest tile, in multiplications. */
static double tile_cost(const gemm_arguments *p, int64_t down, int64_t across) {
    int64_t rows = divide_up(p->rows, down);
    int64_t columns = round_up(divide_up(p->columns, across), GEMM_COLUMN_STEP);
    return (double)(rows + ROWS_PER_PACKING) * (double)(columns + COLUMNS_PER_READING) *
           (double)(p->depth + p->term.rank + STEPS_PER_STORE);
}

/* The fastest of the grids that have about `tiles` tiles, or as many as the result allows. Where
 * many threads are a prime number, say, it is faster to leave a few of them idle. */
static gemm_grid choose_grid(const gemm_arguments *p, int64_t tiles) {
    int64_t enough = tiles > 8 ? tiles - tiles % 4 : tiles;
    int64_t most_across = min_i64(tiles, divide_up(p->columns, GEMM_COLUMN_STEP));
    gemm_grid best = {.p = p, .down = min_i64(tiles, p->rows), .across = 1};
    for (int64_t across = 2; across <= most_across; across++) {
        int64_t down = min_i64(tiles / across, p->rows);
        int64_t gain = min_i64(down * across, enough) - min_i64(best.down * best.across, enough);
        if (gain > 0 ||
            (gain == 0 && tile_cost(p, down, across) < tile_cost(p, best.down, best.across)))
            best = (gemm_grid){.p = p, .down = down, .across = across};
    }
    return best;
}

static pool_work plan_work(gemm_grid *grid, const gemm_arguments *p, int threads) {
    int64_t batches = gemm_batch_count(p);
    double cost = tile_cost(p, 1, 1) * (double)batches;
    if (cost < LEAST_SHARED_COST)
        threads = 1;
    else if (cost < (double)threads * LEAST_PIECE_COST)
        threads = (int)(cost / LEAST_PIECE_COST);
    /* With a few matrices, each is cut until the threads get equally many tiles, or several. */
    int64_t tiles = 1;
    while (batches * tiles < 4 * threads && batches * tiles % threads != 0)
        tiles++;
    *grid = choose_grid(p, tiles);
    int64_t count = batches * grid->down * grid->across;
    strided_matrix left = matrix_of(p, &p->a, 0, p->rows, p->depth);
    return (pool_work){.task = gemm_tiles,
                       .arguments = grid,
                       .count = count,
                       .grain = threads == 1 ? count : max_i64(count / (8 * threads), 1),
                       .scratch_bytes = (size_t)gemm_scratch_elements(left) * sizeof(float),
                       .is_packing = true};
}

int64_t gemm_count_pieces(const gemm_arguments *p, int threads) {
    gemm_grid grid;
    pool_work work = plan_work(&grid, p, threads);
    return divide_up(work.count, work.grain);
}

/* A matrix times a single column is computed as its transpose, whose vectors are full. */
static bool is_better_transposed(const gemm_arguments *p) {
    return p->columns == 1 && p->rows > 1 && p->out_gap == 0 && !p->bias && p->term.rank == 0 &&
           !gemm_is_in_blocks(p->b.format);
}

bool kernel_gemm(hp_ctx *c, const gemm_arguments *p) {
    if (gemm_batch_count(p) == 0 || p->rows == 0 || p->columns == 0)
        return true;
    if (gpu_current(c))
        return gpu_gemm(c, p);
    if (p->dtype == HP_FLOAT64)
        return blas_gemm(c, p);
    gemm_arguments own = *p;
    if (is_better_transposed(p)) {
        own.a = gemm_transposed(p->b);
        own.b = gemm_transposed(p->a);
        own.rows = p->columns;
        own.columns = p->rows;
    }
    gemm_grid grid;
    pool_work work = plan_work(&grid, &own, c->pool.threads);
    grid.kernel = kernels_for_width(c, own.columns)->gemm;
    return pool_run(c, &work);
}
