/* Launches AdamW, which each family has, and has the loop of SGD. */
#include "kernels/nn/optimizers.h"

#include "kernels/family.h"

void kernel_adamw(hp_ctx *c, hp_dtype dtype, const adamw_arguments *a, int64_t count) {
    pool_for(c, kernels_for(c, dtype)->adamw, a, count, POOL_GRAIN);
}

#define DEFINE_SGD(name, type)                                                                    \
    static void name(const void *arguments, piece part) {                                         \
        typedef type element;                                                                     \
        const sgd_arguments a = *(const sgd_arguments *)arguments;                                \
        const element *grad = a.grad;                                                             \
        element *weight = a.weight;                                                               \
        element *buffer = a.momentum_buffer;                                                      \
        element momentum = (element)a.momentum;                                                   \
        for (int64_t i = part.begin; i < part.end; i++) {                                         \
            element step = grad[i] * (element)a.grad_scale + (element)a.weight_decay * weight[i]; \
            if (buffer) {                                                                         \
                buffer[i] = momentum * buffer[i] + step;                                          \
                step = a.nesterov ? step + momentum * buffer[i] : buffer[i];                      \
            }                                                                                     \
            weight[i] -= (element)a.learning_rate * step;                                         \
        }                                                                                         \
    }

DEFINE_SGD(sgd_float32, float)
DEFINE_SGD(sgd_float64, double)

void kernel_sgd(hp_ctx *c, hp_dtype dtype, const sgd_arguments *a, int64_t count) {
    pool_for(c, dtype == HP_FLOAT32 ? sgd_float32 : sgd_float64, a, count, POOL_GRAIN);
}
