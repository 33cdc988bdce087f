/* The optimizers' updates of one parameter, each in one pass over `count` elements of float32 or
 * float64. On the CPU they are added to a list, which runs those of many parameters at once. They
 * allocate nothing there, and cannot fail. On a GPU they take float32, and are queued at once. */
#pragma once

#include "hp/tensor.h"
#include "kernels/nn/factors.h"
#include "runtime/task_list.h"

/* One step of AdamW, with the bias corrections already worked out. */
typedef struct adamw_arguments {
    void *weight;
    void *exp_avg;    /* the first moment */
    void *exp_avg_sq; /* the second moment */
    const void *grad;
    double grad_scale; /* a factor on the gradient, as from clipping */
    double decay;      /* 1 - learning rate * weight decay */
    double beta1;
    double beta2;
    double step_size;       /* learning rate / (1 - beta1^step) */
    double root_correction; /* 1 / sqrt(1 - beta2^step) */
    double epsilon;
} adamw_arguments;

static inline adamw_factors adamw_factors_of(const adamw_arguments *a) {
    return (adamw_factors){.least_gradient = (float)(ADAMW_LEAST_GRADIENT / a->grad_scale),
                           .grad_scale = (float)a->grad_scale,
                           .decay = (float)a->decay,
                           .beta1 = (float)a->beta1,
                           .one_minus_beta1 = (float)(1 - a->beta1),
                           .beta2 = (float)a->beta2,
                           .one_minus_beta2 = (float)(1 - a->beta2),
                           .step_size = (float)a->step_size,
                           .root_correction = (float)a->root_correction,
                           .epsilon = (float)a->epsilon};
}

void kernel_adamw(hp_ctx *c, task_list *list, hp_dtype dtype, const adamw_arguments *a,
                  int64_t count);

/* One step of SGD, with PyTorch's momentum and weight decay. */
typedef struct sgd_arguments {
    void *weight;
    void *momentum_buffer; /* NULL without momentum */
    const void *grad;
    double grad_scale; /* a factor on the gradient, as from clipping */
    double learning_rate;
    double weight_decay;
    double momentum;
    bool nesterov;
} sgd_arguments;

void kernel_sgd(hp_ctx *c, task_list *list, hp_dtype dtype, const sgd_arguments *a, int64_t count);

/* What the two kernels call on a GPU. */
void gpu_adamw(hp_ctx *c, const adamw_arguments *a, int64_t count);
void gpu_sgd(hp_ctx *c, const sgd_arguments *a, int64_t count);
