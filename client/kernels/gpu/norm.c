/* Launches layer norm and RMS norm on a GPU. */
#include "kernels/nn/norm.h"

#include "device/launch.h"
#include "kernels/gpu/norm_types.h"
#include "kernels/gpu/row_sum_types.h"
#include "kernels/math/reduction.h"

_Static_assert((int)NORM_PARTIAL_ROWS == (int)NORM_TILE_ROWS, "the partial sums are the CPU's");

#define SOURCE "kernels/gpu/norm.cl"

static const gpu_kernel FORWARD = {.source = SOURCE, .name = "norm_forward"};
static const gpu_kernel BACKWARD = {.source = SOURCE, .name = "norm_backward"};
static const gpu_kernel WEIGHT_GRADS = {.source = SOURCE, .name = "norm_weight_grads"};

void gpu_norm(hp_ctx *c, const norm_arguments *a) {
    gpu_launch(c, &FORWARD, gpu_grid_for(a->rows, ROWS_PER_BLOCK), ROW_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->x), gpu_buffer(a->weight), gpu_buffer(a->bias),
                             gpu_buffer(a->out), gpu_buffer(a->moments), gpu_i64(a->rows),
                             gpu_i64(a->width), gpu_f32((float)a->epsilon), gpu_i32(a->centered)));
}

static void sum_weight_grads(hp_ctx *c, const norm_arguments *a, void *weight_grad,
                             void *bias_grad) {
    int64_t down = divide_up(a->rows, NORM_PARTIAL_ROWS);
    int64_t across = divide_up(a->width, NORM_PARTIAL_THREADS);
    size_t bytes = (size_t)(down * a->width) * sizeof(float);
    void *weight_partials = weight_grad ? gpu_scratch(c, bytes) : NULL;
    void *bias_partials = bias_grad ? gpu_scratch(c, bytes) : NULL;
    gpu_launch(c, &WEIGHT_GRADS, gpu_grid_of(down * across, 1, 1), NORM_PARTIAL_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->x), gpu_buffer(a->moments), gpu_buffer(a->grad),
                             gpu_buffer(weight_partials), gpu_buffer(bias_partials),
                             gpu_i64(a->rows), gpu_i64(a->width), gpu_i32((int32_t)across)));
    if (weight_grad)
        kernel_sum_partials(c, HP_FLOAT32, weight_partials, weight_grad, down, a->width);
    if (bias_grad)
        kernel_sum_partials(c, HP_FLOAT32, bias_partials, bias_grad, down, a->width);
    gpu_scratch_free(c, weight_partials);
    gpu_scratch_free(c, bias_partials);
}

bool gpu_norm_backward(hp_ctx *c, const norm_arguments *a, void *weight_grad, void *bias_grad) {
    gpu_launch(c, &BACKWARD, gpu_grid_for(a->rows, ROWS_PER_BLOCK), ROW_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->x), gpu_buffer(a->weight), gpu_buffer(a->moments),
                             gpu_buffer(a->grad), gpu_buffer(a->out), gpu_i64(a->rows),
                             gpu_i64(a->width), gpu_i32(a->centered)));
    if (weight_grad || bias_grad)
        sum_weight_grads(c, a, weight_grad, bias_grad);
    return ctx_ok(c);
}
