/* Launches the norms: layer and RMS norm by rows, and batch norm by channels. */
#include "kernels/nn/norm.h"

#include "common/dtype.h"
#include "common/macros.h"
#include "kernels/family.h"
#include "kernels/math/reduction.h"
#include "runtime/memory.h"

void kernel_norm(hp_ctx *c, hp_dtype dtype, const norm_arguments *a) {
    pool_for(c, kernels_for(c, dtype)->norm, a, a->rows, pool_grain_for(a->width));
}

bool kernel_norm_backward(hp_ctx *c, hp_dtype dtype, const norm_arguments *a, void *weight_grad,
                          void *bias_grad) {
    int64_t pieces = divide_up(a->rows, NORM_ROWS_PER_PIECE);
    size_t bytes = (size_t)(pieces * a->width) * dtype_size(dtype);
    char *partials = memory_allocate(c, 2 * bytes);
    if (!partials)
        return false;
    norm_arguments own = *a;
    own.weight_partials = partials;
    own.bias_partials = partials + bytes;
    pool_for(c, kernels_for(c, dtype)->norm_backward, &own, a->rows, NORM_ROWS_PER_PIECE);
    kernel_sum_partials(c, dtype, own.weight_partials, weight_grad, pieces, a->width);
    kernel_sum_partials(c, dtype, own.bias_partials, bias_grad, pieces, a->width);
    memory_free(c, partials);
    return true;
}

static void launch_by_channels(hp_ctx *c, pool_task *kernel, const batch_norm_arguments *a) {
    pool_for(c, kernel, a, a->channels, pool_grain_for(a->batch * a->spatial_size));
}

void kernel_batch_norm(hp_ctx *c, hp_dtype dtype, const batch_norm_arguments *a) {
    launch_by_channels(c, kernels_for(c, dtype)->batch_norm, a);
}

void kernel_batch_norm_backward(hp_ctx *c, hp_dtype dtype, const batch_norm_arguments *a) {
    launch_by_channels(c, kernels_for(c, dtype)->batch_norm_backward, a);
}
