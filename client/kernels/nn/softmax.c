/* Launches softmax and cross-entropy by rows. */
#include "kernels/nn/softmax.h"

#include "device/gpu.h"
#include "kernels/family.h"
#include "runtime/grain.h"

/* The work for each class, and for each row's loss, as so many elements of a simple loop. */
enum { ELEMENTS_PER_CLASS = 2, ELEMENTS_PER_LOSS = 16 };

void kernel_softmax(hp_ctx *c, hp_dtype dtype, const softmax_arguments *a) {
    if (gpu_current(c))
        gpu_softmax(c, a);
    else
        pool_for(c, kernels_for(c, dtype)->softmax, a, a->rows,
                 grain_spread(a->rows, ELEMENTS_PER_CLASS * a->width));
}

void kernel_cross_entropy_partials(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a) {
    if (gpu_current(c))
        gpu_cross_entropy_partials(c, a);
    else
        pool_for(c, kernels_for(c, dtype)->cross_entropy_partials, a, a->rows,
                 grain_spread(a->rows, ELEMENTS_PER_CLASS * a->classes));
}

void kernel_cross_entropy_losses(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a) {
    if (gpu_current(c))
        gpu_cross_entropy_losses(c, a);
    else
        pool_for(c, kernels_for(c, dtype)->cross_entropy_losses, a, a->rows,
                 grain_spread(a->rows, ELEMENTS_PER_LOSS * a->shards));
}

void kernel_cross_entropy_backward(hp_ctx *c, hp_dtype dtype, const cross_entropy_arguments *a) {
    if (gpu_current(c))
        gpu_cross_entropy_backward(c, a);
    else
        pool_for(c, kernels_for(c, dtype)->cross_entropy_backward, a, a->rows,
                 grain_spread(a->rows, ELEMENTS_PER_CLASS * a->classes));
}
