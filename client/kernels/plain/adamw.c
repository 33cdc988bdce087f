/* The AdamW update. Unlike the other plain kernels it rounds exactly as the vector one does: every
 * worker applies it to its own copy of the weights, and the copies must stay equal in a job of
 * mixed CPUs. */
#include <tgmath.h>

#include "kernels/plain/real.h"

void KERNEL(adamw)(const void *arguments, piece part) {
    const adamw_arguments *a = arguments;
    real *weight = a->weight;
    real *mean = a->mean;
    real *square_mean = a->square_mean;
    for (int64_t i = part.begin; i < part.end; i++) {
        real grad = ((const real *)a->grad)[i] * (real)a->grad_scale;
        mean[i] = fma(mean[i], (real)a->beta1, grad * (real)(1 - a->beta1));
        square_mean[i] = fma(square_mean[i], (real)a->beta2, grad * grad * (real)(1 - a->beta2));
        real denominator = fma(sqrt(square_mean[i]), (real)a->root_correction, (real)a->epsilon);
        weight[i] = fma(mean[i] / denominator, (real)-a->step_size, weight[i] * (real)a->decay);
    }
}
