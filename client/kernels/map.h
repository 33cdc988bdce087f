/* Runs an elementwise loop over strided arrays of one shape, as PyTorch's TensorIterator does. The
 * loop sees only dense arrays of one dtype; whatever is broadcast, strided or of another dtype
 * passes through small buffers. */
#pragma once

#include "kernels/convert.h"
#include "kernels/loops.h"
#include "kernels/map_op.h"

enum { MAP_MAX_INPUTS = 3 };

/* One op's loops, by the dtype that they compute in: float32, float64, complex64 or int64. */
typedef struct elementwise_loops {
    family_loop of_family;           /* if set, it serves float32 and float64 */
    map_loop *by_dtype[HP_BOOL + 1]; /* the others; NULL where the op is not defined */
    map_op on_gpu;                   /* for float32 and int64 */
    /* Or NULL: the loops that take the place of the float64 one when the inputs are all numbers, as
     * from hp_number. Those go on into float32 results, so they must not come from libm. */
    const struct elementwise_loops *on_numbers;
} elementwise_loops;

bool elementwise_has_loop(const elementwise_loops *loops, hp_dtype dtype);

typedef struct map_array {
    void *data;
    hp_dtype dtype;
    int64_t strides[HP_MAX_RANK]; /* 0 along a dimension that is broadcast */
    bool is_host_scalar; /* an input of one element, in host memory even if the map runs on a GPU */
} map_array;

typedef struct map {
    const elementwise_loops *loops; /* NULL copies the one input, converting it */
    hp_dtype loop_dtype;            /* one that the op has a loop for */
    int input_count;
    int rank;
    int64_t sizes[HP_MAX_RANK];
    map_array arrays[1 + MAP_MAX_INPUTS]; /* the output, then the inputs */
    /* map_run sets these two: */
    map_loop *loop;
    map_loop *const *casts; /* a family's loops */
} map;

/* Fills the output, on the current GPU or else on the thread pool. It coalesces the dimensions of
 * *m on the way. */
void map_run(hp_ctx *c, map *m);

/* Whether a GPU can run the map. It computes in float32 and int64, and can only copy and fill
 * float64 and complex64. */
bool map_runs_on_gpu(const map *m);

/* What map_run calls on a GPU, once the dimensions are coalesced. */
void gpu_map(hp_ctx *c, const map *m);
