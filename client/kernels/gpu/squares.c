/* Launches the exact sum of squares on a GPU. */
#include "kernels/math/squares.h"

#include "device/launch.h"
#include "kernels/gpu/squares_types.h"

enum {
    FEWEST_PER_THREAD = 64, /* elements, for which clearing and carrying a thread's digits pays */
    BLOCKS_PER_MULTIPROCESSOR = 12 /* as many as an H100 has the shared memory for */
};

_Static_assert((int)SQUARES_DIGITS < EXACT_DIGITS, "a block's sum carries into one more digit");

static const gpu_kernel SQUARES = {.source = "kernels/gpu/squares.cl", .name = "squares"};

void squares_add_on_gpu(hp_ctx *c, exact_sum *device_sum, const void *values, int64_t count) {
    int64_t at_once =
        (int64_t)gpu_current(c)->properties.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    int64_t blocks =
        min_i64(divide_up(count, (int64_t)SQUARES_THREADS * FEWEST_PER_THREAD), at_once);
    blocks = max_i64(blocks, divide_up(count, (int64_t)SQUARES_THREADS * SQUARES_MOST_PER_THREAD));
    gpu_launch(c, &SQUARES, gpu_grid_of(blocks, 1, 1), SQUARES_THREADS,
               GPU_ARGUMENTS(gpu_buffer(device_sum), gpu_buffer(values), gpu_i64(count),
                             gpu_i32(offsetof(exact_sum, not_finite) / sizeof(int64_t))));
}
