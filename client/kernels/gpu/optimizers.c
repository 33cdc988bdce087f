/* Launches the optimizers' updates on a GPU. */
#include "kernels/nn/optimizers.h"

#include "device/launch.h"

enum { THREADS = 256 };

static const gpu_kernel ADAMW = {.source = "kernels/gpu/optimizers.cl", .name = "adamw"};
static const gpu_kernel SGD = {.source = "kernels/gpu/optimizers.cl", .name = "sgd"};

void gpu_adamw(hp_ctx *c, const adamw_arguments *a, int64_t count) {
    adamw_factors k = adamw_factors_of(a);
    gpu_launch(c, &ADAMW, gpu_grid_for(count, THREADS), THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->weight), gpu_buffer(a->exp_avg),
                             gpu_buffer(a->exp_avg_sq), gpu_buffer(a->grad), GPU_STRUCT_OF(k),
                             gpu_i64(count)));
}

void gpu_sgd(hp_ctx *c, const sgd_arguments *a, int64_t count) {
    gpu_launch(c, &SGD, gpu_grid_for(count, THREADS), THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->weight), gpu_buffer(a->momentum_buffer),
                             gpu_buffer(a->grad), gpu_f32((float)a->grad_scale),
                             gpu_f32((float)a->learning_rate), gpu_f32((float)a->weight_decay),
                             gpu_f32((float)a->momentum), gpu_i32(a->momentum_buffer != NULL),
                             gpu_i32(a->nesterov), gpu_i64(count)));
}
