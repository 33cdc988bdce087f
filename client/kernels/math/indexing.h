/* Reading and adding by index: gather and scatter, index_select and index_add, and an embedding's
 * gradient. The caller has checked that the indices are in range. */
#pragma once

#include "kernels/math/gemm.h"

/* Fills `out` with the integers from `start` up to, but without, `stop`. */
void kernel_arange(hp_ctx *c, int64_t *out, int64_t start, int64_t stop);

/* The operands of a gather, or of the scatter that is its backward. */
typedef struct gather_arguments {
    hp_dtype dtype;         /* float32 or int64; on the CPU also float64 or complex64 */
    void *whole;            /* [outer, size, inner] */
    void *picked;           /* [outer, count, inner] */
    const int64_t *indices; /* [outer, count, inner], into the middle dimension of `whole` */
    int64_t outer;
    int64_t size;
    int64_t count;
    int64_t inner;
} gather_arguments;

/* picked[o, i, n] = whole[o, indices[o, i, n], n] */
void kernel_gather(hp_ctx *c, const gather_arguments *a);

/* Zeroes `whole`; then whole[o, indices[o, i, n], n] += picked[o, i, n]. */
void kernel_scatter_add(hp_ctx *c, const gather_arguments *a);

/* The operands of an index_select, or of the index_add that is its backward. `whole` may be a
 * shard: it has the `size` slices from `first` on, and the others count as zeros. */
typedef struct index_select_arguments {
    hp_dtype dtype;
    void *whole;                 /* [outer, size, inner] */
    void *picked;                /* [outer, count, inner] */
    const int64_t *indices;      /* [count], for an index_select */
    const int64_t *host_indices; /* the same for an index_add, in host memory on any device */
    int64_t first;
    int64_t outer;
    int64_t size;
    int64_t count;
    int64_t inner;
    gemm_format format; /* of the slices of `whole`, each a row; only for an index_select */
} index_select_arguments;

/* picked[o, i, :] = whole[o, indices[i] - first, :] */
void kernel_index_select(hp_ctx *c, const index_select_arguments *a);

/* Zeroes `whole`; then whole[o, indices[i] - first, :] += picked[o, i, :]. The dtype is float32,
 * or on the CPU float64 or complex64. */
bool kernel_index_add(hp_ctx *c, const index_select_arguments *a);

typedef struct embedding_grad_arguments {
    float *table;                /* [table_rows, width]: the table's gradient so far */
    const float *rows;           /* [count, width] */
    const int64_t *host_indices; /* [count], in host memory on any device */
    int64_t table_rows;
    int64_t count;
    int64_t width;
} embedding_grad_arguments;

/* table[indices[i]] += rows[i]. The rows of one index are summed first, so the bits are those of
 * adding a whole table from kernel_index_add. It fails only for lack of memory. */
bool kernel_embedding_grad_add(hp_ctx *c, const embedding_grad_arguments *a);

/* What the functions above call on a GPU. The last is an index_add that does not zero `whole`. */
void gpu_arange(hp_ctx *c, int64_t *out, int64_t start, int64_t stop);
void gpu_gather(hp_ctx *c, const gather_arguments *a);
void gpu_scatter_add(hp_ctx *c, const gather_arguments *a);
void gpu_index_select(hp_ctx *c, const index_select_arguments *a);
bool gpu_index_accumulate(hp_ctx *c, const index_select_arguments *a);
