/* Launches the activations on a GPU. */
#include "kernels/nn/activation.h"

#include "device/launch.h"
#include "kernels/gpu/elements.h"

enum { THREADS = 256 };

static const gpu_kernel FORWARD = {.source = "kernels/gpu/activation.cl", .name = "activation"};
static const gpu_kernel BACKWARD = {.source = "kernels/gpu/activation.cl",
                                    .name = "activation_backward"};

void gpu_activation(hp_ctx *c, hp_dtype dtype, const activation_arguments *a, int64_t count) {
    const void *const arrays[] = {a->x, a->grad, a->out, a->factor, a->factor_grad};
    bool is_aligned = true;
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        is_aligned = is_aligned && is_aligned_for_quads(arrays[i], dtype);
    activation_factors k = activation_factors_of(a->form);
    gpu_grid grid = gpu_grid_for(count, (int64_t)THREADS * QUAD);
    if (a->grad)
        gpu_launch(c, &BACKWARD, grid, THREADS,
                   GPU_ARGUMENTS(gpu_buffer(a->out), gpu_buffer(a->factor_grad), gpu_buffer(a->x),
                                 gpu_buffer(a->factor), gpu_buffer(a->grad), GPU_STRUCT_OF(k),
                                 gpu_i32(a->factor != NULL), gpu_i64(count),
                                 gpu_i32(element_of(dtype)), gpu_i32(is_aligned)));
    else
        gpu_launch(c, &FORWARD, grid, THREADS,
                   GPU_ARGUMENTS(gpu_buffer(a->out), gpu_buffer(a->x), gpu_buffer(a->factor),
                                 GPU_STRUCT_OF(k), gpu_i32(a->factor != NULL), gpu_i64(count),
                                 gpu_i32(element_of(dtype)), gpu_i32(is_aligned)));
}
