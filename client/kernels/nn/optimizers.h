/* The optimizers' updates of one parameter, each in one pass over `count` elements of float32 or
 * float64. They allocate nothing, and cannot fail. */
#pragma once

#include "hp/tensor.h"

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

void kernel_adamw(hp_ctx *c, hp_dtype dtype, const adamw_arguments *a, int64_t count);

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

void kernel_sgd(hp_ctx *c, hp_dtype dtype, const sgd_arguments *a, int64_t count);
