/* Cuts a GEMM into tiles, and hands each to OpenBLAS, or to the family's own kernel where that is
 * faster. */
#include "kernels/math/gemm.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "common/dtype.h"
#include "kernels/family.h"
#include "kernels/math/blas.h"
#include "kernels/math/thin_gemm.h"
#include "runtime/context.h"

enum {
    LARGEST_TILE = 1024,
    TILE_STEP = 16,
    OWN_COLUMN_STEP = 2 * GEMM_LANES,
    MULTIPLIES_PER_PIECE = 1 << 21, /* enough work to pay for waking a thread */
    /* Below these two sizes OpenBLAS is faster, as it does not pack small matrices. */
    SHORTEST_OWN_SIDE = 32,
    FEWEST_OWN_MULTIPLIES = 1 << 19,
    /* Each thread that takes other rows packs the right matrix again, which pays from this many
     * rows on. */
    ROWS_PER_PACKING = 256
};

/* How each matrix of the result is cut: into `down` by `across` tiles. */
typedef struct gemm_tiling {
    const gemm_arguments *p;
    int64_t tile_rows;
    int64_t tile_columns;
    int64_t down;
    int64_t across;
    pool_task *own_kernel; /* NULL for OpenBLAS */
    blas_permit blas;
} gemm_tiling;

static bool is_row_major(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
    return (column_stride == 1 || columns <= 1) &&
           (rows <= 1 || (row_stride >= columns && row_stride <= INT_MAX));
}

bool gemm_can_read(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
    return is_row_major(rows, columns, row_stride, column_stride) ||
           is_row_major(columns, rows, column_stride, row_stride);
}

typedef struct blas_matrix {
    const void *data;
    enum CBLAS_TRANSPOSE order;
    int leading;
} blas_matrix;

static blas_matrix to_blas(const gemm_operand *m, int64_t rows, int64_t columns,
                           int64_t byte_offset) {
    const void *data = (const char *)m->data + byte_offset;
    if (is_row_major(rows, columns, m->row_stride, m->column_stride))
        return (blas_matrix){.data = data,
                             .order = CblasNoTrans,
                             .leading = (int)(rows > 1 ? m->row_stride : columns)};
    return (blas_matrix){
        .data = data, .order = CblasTrans, .leading = (int)(columns > 1 ? m->column_stride : rows)};
}

static int64_t batch_offset(const gemm_arguments *p, const gemm_operand *m, int64_t batch) {
    int64_t offset = 0;
    for (int dimension = p->batch_rank; dimension-- > 0;) {
        offset += batch % p->batch_sizes[dimension] * m->batch_strides[dimension];
        batch /= p->batch_sizes[dimension];
    }
    return offset;
}

static void blas_gemm_tile(const gemm_tiling *t, int64_t batch, int64_t row, int64_t column,
                           int rows, int columns) {
    const gemm_arguments *p = t->p;
    int64_t size = (int64_t)dtype_size(p->dtype);
    char *out = (char *)p->out + ((batch * p->rows + row) * p->columns + column) * size;
    for (int64_t i = 0; i < rows && (p->bias || p->depth == 0) && !p->accumulates; i++) {
        if (p->bias)
            memcpy(out + i * p->columns * size, (const char *)p->bias + column * size,
                   (size_t)(columns * size));
        else
            memset(out + i * p->columns * size, 0, (size_t)(columns * size));
    }
    if (p->depth == 0)
        return;
    blas_matrix a = to_blas(&p->a, p->rows, p->depth,
                            (batch_offset(p, &p->a, batch) + row * p->a.row_stride) * size);
    blas_matrix b = to_blas(&p->b, p->depth, p->columns,
                            (batch_offset(p, &p->b, batch) + column * p->b.column_stride) * size);
    float beta = p->bias || p->accumulates ? 1 : 0;
    if (p->dtype == HP_FLOAT32)
        t->blas.sgemm(CblasRowMajor, a.order, b.order, rows, columns, (int)p->depth, 1, a.data,
                      a.leading, b.data, b.leading, beta, (float *)out, (int)p->columns);
    else
        t->blas.dgemm(CblasRowMajor, a.order, b.order, rows, columns, (int)p->depth, 1, a.data,
                      a.leading, b.data, b.leading, beta, (double *)out, (int)p->columns);
}

static strided_matrix to_own(const gemm_arguments *p, const gemm_operand *m, int64_t batch,
                             int64_t skipped) {
    return (strided_matrix){.data = (const float *)m->data + batch_offset(p, m, batch) + skipped,
                            .row_stride = m->row_stride,
                            .column_stride = m->column_stride};
}

static low_rank_term term_from(low_rank_term term, int64_t row, int64_t column) {
    if (term.rank > 0) {
        term.left = (const float *)term.left + row * term.rank;
        term.right = (const float *)term.right + column;
    }
    return term;
}

static void gemm_tiles(const void *arguments, piece part) {
    const gemm_tiling *t = arguments;
    const gemm_arguments *p = t->p;
    for (int64_t tile = part.begin; tile < part.end; tile++) {
        int64_t column = tile % t->across * t->tile_columns;
        int64_t row = tile / t->across % t->down * t->tile_rows;
        int64_t batch = tile / t->across / t->down;
        int64_t rows = min_i64(t->tile_rows, p->rows - row);
        int64_t columns = min_i64(t->tile_columns, p->columns - column);
        if (!t->own_kernel) {
            blas_gemm_tile(t, batch, row, column, (int)rows, (int)columns);
            continue;
        }
        gemm_tile_arguments own = {.left = to_own(p, &p->a, batch, row * p->a.row_stride),
                                   .right = to_own(p, &p->b, batch, column * p->b.column_stride),
                                   .bias = p->bias ? (const float *)p->bias + column : NULL,
                                   .accumulates = p->accumulates,
                                   .term = term_from(p->term, row, column),
                                   .out = (float *)p->out + (batch * p->rows + row) * p->columns +
                                          column,
                                   .out_stride = p->columns,
                                   .rows = rows,
                                   .columns = columns,
                                   .depth = p->depth};
        t->own_kernel(&own, (piece){.end = 1, .scratch = part.scratch});
    }
}

static double count_multiplies(const gemm_arguments *p) {
    return (double)p->rows * (double)p->columns * (double)p->depth;
}

static gemm_tiling cut(const gemm_arguments *p, int64_t down, int64_t across, int64_t column_step) {
    gemm_tiling t = {.p = p,
                     .tile_rows = round_up(divide_up(p->rows, down), TILE_STEP),
                     .tile_columns = round_up(divide_up(p->columns, across), column_step)};
    t.down = divide_up(p->rows, t.tile_rows);
    t.across = divide_up(p->columns, t.tile_columns);
    return t;
}

/* Each cut costs a percent or two in repeated packing, and none may depend on the number of
 * threads. So beyond those that LARGEST_TILE asks for there is at most one, which makes the number
 * of tiles even. */
static gemm_tiling cut_for_blas(const gemm_arguments *p, int64_t batches) {
    int64_t down = divide_up(p->rows, LARGEST_TILE);
    int64_t across = divide_up(p->columns, LARGEST_TILE);
    if (batches * down * across % 2 != 0 && count_multiplies(p) >= 2 * MULTIPLIES_PER_PIECE)
        ++*(p->rows >= p->columns ? &down : &across);
    return cut(p, down, across, TILE_STEP);
}

/* Our own kernel's bits do not depend on the cut, so there are as few tiles as keep the threads
 * busy. Cuts between rows come first: a thread then keeps the rows that it had in the op before. */
static gemm_tiling cut_for_own_kernel(const gemm_arguments *p, int64_t batches, int threads) {
    double worthwhile = fmax(count_multiplies(p) / MULTIPLIES_PER_PIECE, 1);
    int64_t tiles = (int64_t)fmin((double)divide_up(threads, batches), worthwhile);
    int64_t most_across = divide_up(p->columns, OWN_COLUMN_STEP);
    int64_t across = 1;
    for (int64_t more = 2; more <= min_i64(tiles, most_across); more++)
        if (tiles % more == 0 && p->rows * across < tiles * ROWS_PER_PACKING &&
            p->rows * across < tiles * p->columns / across)
            across = more;
    int64_t rounds = divide_up(p->columns, across * LARGEST_TILE);
    return cut(p, tiles / across, across * rounds, OWN_COLUMN_STEP);
}

static pool_work describe_work(const gemm_tiling *t, int64_t batches) {
    int64_t multiplies = t->tile_rows * t->tile_columns * max_i64(t->p->depth, 1);
    return (pool_work){.task = gemm_tiles,
                       .arguments = t,
                       .count = batches * t->down * t->across,
                       .grain = max_i64(1, MULTIPLIES_PER_PIECE / multiplies),
                       .is_packing = true};
}

static bool run_own_kernel(hp_ctx *c, const gemm_arguments *p, int64_t batches, pool_task *kernel) {
    gemm_tiling t = cut_for_own_kernel(p, batches, c->pool.threads);
    t.own_kernel = kernel;
    pool_work work = describe_work(&t, batches);
    work.scratch_bytes = (size_t)gemm_scratch_elements(t.tile_rows, t.tile_columns) * sizeof(float);
    return pool_run(c, &work);
}

static bool run_blas(hp_ctx *c, const gemm_arguments *p, int64_t batches) {
    gemm_tiling t = cut_for_blas(p, batches);
    pool_work work = describe_work(&t, batches);
    if (!blas_acquire(c, (int)min_i64(c->pool.threads, divide_up(work.count, work.grain)), &t.blas))
        return false;
    work.most_threads = t.blas.threads;
    bool is_done = pool_run(c, &work);
    blas_release(&t.blas);
    return is_done;
}

/* OpenBLAS has no low-rank term, so that is written first, and OpenBLAS adds to it. */
static bool run_blas_after_term(hp_ctx *c, const gemm_arguments *p) {
    kernel_thin_gemm(c, p->dtype,
                     &(thin_gemm_arguments){.a = p->term.left,
                                            .a_row_stride = p->term.rank,
                                            .a_depth_stride = 1,
                                            .b = p->term.right,
                                            .bias = p->bias,
                                            .out = p->out,
                                            .rows = p->rows,
                                            .columns = p->columns,
                                            .depth = p->term.rank});
    gemm_arguments rest = *p;
    rest.bias = NULL;
    rest.accumulates = true;
    return run_blas(c, &rest, 1);
}

bool kernel_gemm(hp_ctx *c, const gemm_arguments *p) {
    int64_t batches = 1;
    for (int dimension = 0; dimension < p->batch_rank; dimension++)
        batches *= p->batch_sizes[dimension];
    if (batches == 0 || p->rows == 0 || p->columns == 0)
        return true;
    if (p->columns > INT_MAX || p->depth > INT_MAX)
        return REJECT(c, "OpenBLAS cannot multiply along a dimension of more than %d", INT_MAX);
    bool is_large = min_i64(min_i64(p->rows, p->columns), p->depth) >= SHORTEST_OWN_SIDE &&
                    count_multiplies(p) >= FEWEST_OWN_MULTIPLIES;
    pool_task *own_kernel = is_large ? kernels_for(c, p->dtype)->gemm : NULL;
    if (own_kernel)
        return run_own_kernel(c, p, batches, own_kernel);
    return p->term.rank > 0 ? run_blas_after_term(c, p) : run_blas(c, p, batches);
}
