/* Launches the cross-entropy on a GPU. */
#include "device/launch.h"
#include "kernels/gpu/cross_entropy_types.h"
#include "kernels/nn/softmax.h"

_Static_assert((int)LOSS_BLOCK == (int)CROSS_ENTROPY_BLOCK, "a block is part of the arithmetic");
_Static_assert(sizeof(cross_entropy_partial) == 3 * sizeof(uint64_t), "as the kernels read it");

static const char SOURCE[] = "kernels/gpu/cross_entropy.cl";

static loss_launch describe(const cross_entropy_arguments *a) {
    float cap = (float)a->softcap;
    return (loss_launch){.rows = a->rows,
                         .classes = a->classes,
                         .logits_stride = a->classes + a->logits_gap,
                         .shards = a->shards,
                         .ignore_index = a->ignore_index,
                         .first_class = a->first_class,
                         .cap = cap,
                         .cap_reciprocal = cap == 0 ? 0 : 1 / cap,
                         .continues = a->continues};
}

void gpu_cross_entropy_partials(hp_ctx *c, const cross_entropy_arguments *a) {
    static const gpu_kernel PARTIALS = {.source = SOURCE, .name = "cross_entropy_partials"};
    loss_launch p = describe(a);
    gpu_launch(c, &PARTIALS, gpu_grid_for(a->rows, LOSS_ROWS), LOSS_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->partials), gpu_buffer(a->logits), gpu_buffer(a->targets),
                             GPU_STRUCT_OF(p)));
}

void gpu_cross_entropy_losses(hp_ctx *c, const cross_entropy_arguments *a) {
    static const gpu_kernel LOSSES = {.source = SOURCE, .name = "cross_entropy_losses"};
    loss_launch p = describe(a);
    gpu_launch(c, &LOSSES, gpu_grid_for(a->rows, LOSS_THREADS), LOSS_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->out), gpu_buffer(a->stats), gpu_buffer(a->partials),
                             gpu_buffer(a->targets), GPU_STRUCT_OF(p)));
}

void gpu_cross_entropy_backward(hp_ctx *c, const cross_entropy_arguments *a) {
    static const gpu_kernel BACKWARD = {.source = SOURCE, .name = "cross_entropy_backward"};
    loss_launch p = describe(a);
    int64_t shares = divide_up(a->classes, LOSS_THREADS * LOSS_THREAD_CLASSES);
    gpu_launch(c, &BACKWARD, gpu_grid_of(a->rows, min_i64(shares, GPU_MAX_GRID_YZ), 1),
               LOSS_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->out), gpu_buffer(a->logits), gpu_buffer(a->targets),
                             gpu_buffer(a->stats), gpu_buffer(a->grad), GPU_STRUCT_OF(p)));
}
