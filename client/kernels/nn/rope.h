/* The rotary position embedding (RoPE): the cosines and sines of its angles, and the rotation. */
#pragma once

#include "hp/tensor.h"
#include "kernels/rope_cache.h"

/* The rows of a table, to be released before the next call; NULL for lack of memory. On the CPU the
 * context keeps them, so the layers of a model compute them only once. A GPU computes them anew, as
 * the host would have to wait to compare the angles. */
float *kernel_rope_table(hp_ctx *c, const rope_angles *angles);
void kernel_rope_table_release(hp_ctx *c, float *rows);

void rope_cache_destroy(rope_cache *self);

/* ---- Rotation, in float32 or float64 ---- */

enum { ROPE_X, ROPE_COSINES, ROPE_SINES, ROPE_OUT, ROPE_OPERANDS };

/* A dimension before the last. Strides count elements, and are 0 where an operand is broadcast. */
typedef struct rope_dimension {
    int64_t size;
    int64_t strides[ROPE_OPERANDS];
} rope_dimension;

/* The last dimension of each array is dense. */
typedef struct rope_arguments {
    const void *x;        /* [..., width] */
    const float *cosines; /* [..., pairs] */
    const float *sines;
    void *out;
    rope_dimension dimensions[HP_MAX_RANK];
    int rank; /* how many of those there are; at least 1 */
    int64_t width;
    int64_t pairs;
    float direction; /* 1; or -1 to rotate the other way, which is the backward */
} rope_arguments;

/* Rotates elements i and i + pairs of each row together, by the row's angle i. The elements from
 * 2 * pairs on are copied. */
void kernel_rope(hp_ctx *c, hp_dtype dtype, const rope_arguments *a);

/* What kernel_rope_table and kernel_rope do on a GPU, in float32. The table is scratch memory. */
float *gpu_rope_table(hp_ctx *c, const rope_angles *angles);
void gpu_rope(hp_ctx *c, const rope_arguments *a);

static inline int64_t rope_row_count(const rope_arguments *a) {
    int64_t rows = 1;
    for (int dimension = 0; dimension < a->rank; dimension++)
        rows *= a->dimensions[dimension].size;
    return rows;
}

/* Where a row begins in each operand. */
static inline void rope_find_row(const rope_arguments *a, int64_t row,
                                 int64_t offsets[ROPE_OPERANDS]) {
    for (int i = 0; i < ROPE_OPERANDS; i++)
        offsets[i] = 0;
    for (const rope_dimension *along = a->dimensions + a->rank; row > 0; row /= along->size) {
        along--;
        for (int i = 0; i < ROPE_OPERANDS; i++)
            offsets[i] += row % along->size * along->strides[i];
    }
}
