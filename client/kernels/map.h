/* Runs an elementwise loop over strided arrays of one shape, as PyTorch's TensorIterator does. The
 * loop sees only dense arrays of one dtype; whatever is broadcast, strided or of another dtype
 * passes through small buffers. */
#pragma once

#include "kernels/convert.h"
#include "kernels/loops.h"

enum { MAP_MAX_INPUTS = 3 };

typedef struct map_array {
    void *data;
    hp_dtype dtype;
    int64_t strides[HP_MAX_RANK]; /* 0 along a dimension that is broadcast */
} map_array;

typedef struct map {
    map_loop *loop; /* NULL copies the one input, converting it */
    hp_dtype loop_dtype;
    int input_count;
    int rank;
    int64_t sizes[HP_MAX_RANK];
    map_array arrays[1 + MAP_MAX_INPUTS]; /* the output, then the inputs */
    map_loop *const *casts;               /* a family's loops; map_run sets it */
} map;

/* Fills the output, on the thread pool. It coalesces the dimensions of *m on the way. */
void map_run(hp_ctx *c, map *m);
