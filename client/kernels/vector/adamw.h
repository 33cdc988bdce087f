/* AdamW's float32 arithmetic, for CPU and GPU kernels alike. */
#pragma once

#include "kernels/nn/factors.h"
#include "kernels/vector/functions.h"

/* Zero in the lanes whose magnitude is below `least`. */
VEC_INLINE vec vec_flush(vec x, float least) {
    return vec_zero_where(vec_abs(x) < least, x);
}

/* Advances the two moments, and returns the new weight. */
VEC_INLINE vec vec_adamw(const adamw_factors *k, vec weight, vec grad, vec *exp_avg,
                         vec *exp_avg_sq) {
    grad = vec_flush(grad, k->least_gradient) * k->grad_scale;
    *exp_avg = vec_flush(vec_fma(*exp_avg, vec_of(k->beta1), grad * k->one_minus_beta1),
                         ADAMW_LEAST_MOMENT);
    *exp_avg_sq =
        vec_flush(vec_fma(*exp_avg_sq, vec_of(k->beta2), grad * grad * k->one_minus_beta2),
                  ADAMW_LEAST_MOMENT);
    vec denominator =
        vec_fma(vec_sqrt(*exp_avg_sq), vec_of(k->root_correction), vec_of(k->epsilon));
    return vec_fma(*exp_avg / denominator, vec_of(-k->step_size), weight * k->decay);
}
