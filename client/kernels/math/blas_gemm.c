/* Cuts a float64 GEMM into tiles for OpenBLAS. Its results change with its thread count and its
 * tiling, so it runs single-threaded, on tiles that depend on the shape alone. */
#include "kernels/math/blas_gemm.h"

#include <limits.h>

#include "kernels/math/blas.h"
#include "runtime/context.h"

enum {
    LARGEST_TILE = 1024,
    TILE_STEP = 16,
    MULTIPLIES_PER_PIECE = 1 << 21 /* enough work to pay for waking a thread */
};

/* How each matrix of the result is cut: into `down` by `across` tiles. */
typedef struct blas_tiling {
    const gemm_arguments *p;
    int64_t tile_rows;
    int64_t tile_columns;
    int64_t down;
    int64_t across;
    blas_permit blas;
} blas_tiling;

typedef struct blas_matrix {
    const double *data;
    enum CBLAS_TRANSPOSE order;
    int leading;
} blas_matrix;

static blas_matrix to_blas(const gemm_operand *m, int64_t rows, int64_t columns, int64_t first) {
    const double *data = (const double *)m->data + first;
    if (gemm_is_row_major(rows, columns, m->row_stride, m->column_stride))
        return (blas_matrix){.data = data,
                             .order = CblasNoTrans,
                             .leading = (int)(rows > 1 ? m->row_stride : columns)};
    return (blas_matrix){
        .data = data, .order = CblasTrans, .leading = (int)(columns > 1 ? m->column_stride : rows)};
}

static void multiply_tile(const blas_tiling *t, int64_t batch, int64_t row, int64_t column) {
    const gemm_arguments *p = t->p;
    int rows = (int)min_i64(t->tile_rows, p->rows - row);
    int columns = (int)min_i64(t->tile_columns, p->columns - column);
    double *out = (double *)p->out + (batch * p->rows + row) * gemm_out_stride(p) + column;
    for (int64_t i = 0; i < rows && !p->accumulates; i++)
        for (int64_t j = 0; j < columns; j++)
            out[i * gemm_out_stride(p) + j] = p->bias ? ((const double *)p->bias)[column + j] : 0;
    if (p->depth > 0) {
        blas_matrix a = to_blas(&p->a, p->rows, p->depth,
                                gemm_batch_offset(p, &p->a, batch) + row * p->a.row_stride);
        blas_matrix b = to_blas(&p->b, p->depth, p->columns,
                                gemm_batch_offset(p, &p->b, batch) + column * p->b.column_stride);
        t->blas.dgemm(CblasRowMajor, a.order, b.order, rows, columns, (int)p->depth, 1, a.data,
                      a.leading, b.data, b.leading, 1, out, (int)gemm_out_stride(p));
    }
    int rank = (int)p->term.rank;
    if (rank > 0)
        t->blas.dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, columns, rank, 1,
                      (const double *)p->term.left + row * rank, rank,
                      (const double *)p->term.right + column, (int)p->term.right_stride, 1, out,
                      (int)gemm_out_stride(p));
}

static void multiply_tiles(const void *arguments, piece part) {
    const blas_tiling *t = arguments;
    for (int64_t tile = part.begin; tile < part.end; tile++)
        multiply_tile(t, tile / t->across / t->down, tile / t->across % t->down * t->tile_rows,
                      tile % t->across * t->tile_columns);
}

/* Each cut costs a percent or two in repeated packing, and none may depend on the number of
 * threads. So beyond those that LARGEST_TILE asks for there is at most one, which makes the number
 * of tiles even. */
static blas_tiling cut(const gemm_arguments *p, int64_t batches) {
    int64_t down = divide_up(p->rows, LARGEST_TILE);
    int64_t across = divide_up(p->columns, LARGEST_TILE);
    double multiplies = (double)p->rows * (double)p->columns * (double)p->depth;
    if (batches * down * across % 2 != 0 && multiplies >= 2 * MULTIPLIES_PER_PIECE)
        ++*(p->rows >= p->columns ? &down : &across);
    blas_tiling t = {.p = p,
                     .tile_rows = round_up(divide_up(p->rows, down), TILE_STEP),
                     .tile_columns = round_up(divide_up(p->columns, across), TILE_STEP)};
    t.down = divide_up(p->rows, t.tile_rows);
    t.across = divide_up(p->columns, t.tile_columns);
    return t;
}

bool blas_gemm(hp_ctx *c, const gemm_arguments *p) {
    if (gemm_out_stride(p) > INT_MAX || p->depth > INT_MAX)
        return REJECT(c, "OpenBLAS cannot multiply along a dimension of more than %d", INT_MAX);
    int64_t batches = gemm_batch_count(p);
    blas_tiling t = cut(p, batches);
    int64_t multiplies = t.tile_rows * t.tile_columns * max_i64(p->depth, 1);
    pool_work work = {.task = multiply_tiles,
                      .arguments = &t,
                      .count = batches * t.down * t.across,
                      .grain = max_i64(1, MULTIPLIES_PER_PIECE / multiplies)};
    if (!blas_acquire(c, (int)min_i64(c->pool.threads, divide_up(work.count, work.grain)), &t.blas))
        return false;
    work.most_threads = t.blas.threads;
    bool is_done = pool_run(c, &work);
    blas_release(&t.blas);
    return is_done;
}
