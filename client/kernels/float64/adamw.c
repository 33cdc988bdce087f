/* The float64 AdamW update. */
#include <float.h>
#include <tgmath.h>

#include "kernels/float64/real.h"
#include "kernels/nn/optimizers.h"

static real flush_subnormal(real x) {
    return fabs(x) < DBL_MIN ? 0 : x;
}

void KERNEL(adamw)(const void *arguments, piece part) {
    const adamw_arguments *a = arguments;
    real *weight = a->weight;
    real *exp_avg = a->exp_avg;
    real *exp_avg_sq = a->exp_avg_sq;
    for (int64_t i = part.begin; i < part.end; i++) {
        real grad = ((const real *)a->grad)[i] * (real)a->grad_scale;
        exp_avg[i] = flush_subnormal(fma(exp_avg[i], (real)a->beta1, grad * (real)(1 - a->beta1)));
        exp_avg_sq[i] =
            flush_subnormal(fma(exp_avg_sq[i], (real)a->beta2, grad * grad * (real)(1 - a->beta2)));
        real denominator = fma(sqrt(exp_avg_sq[i]), (real)a->root_correction, (real)a->epsilon);
        weight[i] = fma(exp_avg[i] / denominator, (real)-a->step_size, weight[i] * (real)a->decay);
    }
}
