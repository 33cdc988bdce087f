/* What the GPU's GEMM and its launcher share: the sizes of the tiles, and a launch's description.
 */
#pragma once

#include <stdint.h>

#include "kernels/gpu/element_types.h"

enum {
    GEMM_THREADS = 256,
    GEMM_TILE_COLUMNS = 128,
    /* The rows of a tile, in the kernel's two variants, and the blocks that a multiprocessor holds
     * of each. */
    GEMM_WIDE_ROWS = 128,
    GEMM_WIDE_BLOCKS = 1,
    GEMM_NARROW_ROWS = 32,
    GEMM_NARROW_BLOCKS = 2,
    GEMM_BATCH_RANK = 6
};

/* An operand as it lies in memory: in lines of adjacent elements. They run along the depth, or
 * along its side, which is the rows of `a` and the columns of `b`. */
typedef struct gemm_lines {
    int64_t stride; /* from a line to the next */
    int64_t batch_strides[GEMM_BATCH_RANK];
    int32_t format;
    int32_t is_along_depth;
    /* Each line begins at a multiple of a quad's size, and its last quad may be read whole. */
    int32_t is_aligned;
} gemm_lines;

typedef struct gemm_strides {
    int64_t batch;
    int64_t row;
    int64_t column;
} gemm_strides;

/* Which block computes what. Block n takes tile n: all chains for
 * the first `whole_tiles`, and `leading_chains` for the others, which are split. Each further block
 * takes one later chain of a split tile, and leaves it in the workspace. */
typedef struct gemm_schedule {
    int32_t tiles;
    int32_t whole_tiles;
    int32_t chains;
    int32_t leading_chains;
} gemm_schedule;

typedef struct gemm_launch {
    gemm_lines a;
    gemm_lines b;
    gemm_strides start; /* of what the elements start as */
    gemm_strides out;
    int64_t rows;
    int64_t columns;
    int32_t depth;
    gemm_schedule schedule;
    int32_t batch_sizes[GEMM_BATCH_RANK];
    int32_t batch_rank;
    int32_t has_start;      /* otherwise the elements start as +0 */
    int32_t is_out_aligned; /* its rows consist of whole quads, at multiples of their size */
} gemm_launch;
