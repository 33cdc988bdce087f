/* Launches softmax on a GPU. */
#include "kernels/nn/softmax.h"

#include "device/launch.h"
#include "kernels/gpu/row_sum_types.h"

static const gpu_kernel SOFTMAX = {.source = "kernels/gpu/softmax.cl", .name = "softmax"};

void gpu_softmax(hp_ctx *c, const softmax_arguments *a) {
    gpu_launch(c, &SOFTMAX, gpu_grid_for(a->rows, ROWS_PER_BLOCK), ROW_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->x), gpu_buffer(a->out), gpu_i64(a->rows),
                             gpu_i64(a->width), gpu_i32(a->takes_log)));
}
