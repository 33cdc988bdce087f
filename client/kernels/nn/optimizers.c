/* Launches AdamW, which each family has, and has the loop of SGD. */
#include "kernels/nn/optimizers.h"

#include <float.h>
#include <tgmath.h>

#include "device/gpu.h"
#include "kernels/family.h"

void kernel_adamw(hp_ctx *c, task_list *list, hp_dtype dtype, const adamw_arguments *a,
                  int64_t count) {
    _Static_assert(sizeof *a <= TASK_LIST_ARGUMENT_BYTES, "a list can copy them");
    if (gpu_current(c))
        gpu_adamw(c, a, count);
    else
        task_list_add(c, list, kernels_for(c, dtype)->adamw, a, sizeof *a, count);
}

#define DEFINE_SGD(name, type, least_momentum)                                                    \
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
                element sum = momentum * buffer[i] + step;                                        \
                buffer[i] = fabs(sum) < (least_momentum) ? 0 : sum;                               \
                step = a.nesterov ? step + momentum * buffer[i] : buffer[i];                      \
            }                                                                                     \
            weight[i] -= (element)a.learning_rate * step;                                         \
        }                                                                                         \
    }

DEFINE_SGD(sgd_float32, float, SGD_LEAST_MOMENTUM)
DEFINE_SGD(sgd_float64, double, DBL_MIN)

void kernel_sgd(hp_ctx *c, task_list *list, hp_dtype dtype, const sgd_arguments *a, int64_t count) {
    _Static_assert(sizeof *a <= TASK_LIST_ARGUMENT_BYTES, "a list can copy them");
    if (gpu_current(c))
        gpu_sgd(c, a, count);
    else
        task_list_add(c, list, dtype == HP_FLOAT32 ? sgd_float32 : sgd_float64, a, sizeof *a,
                      count);
}
