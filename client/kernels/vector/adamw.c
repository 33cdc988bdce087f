/* The vector AdamW update, with the gradient's scaling in the same pass. */
#include "kernels/nn/optimizers.h"
#include "kernels/vector/vec.h"

void KERNEL(adamw)(const void *arguments, piece part) {
    const adamw_arguments a = *(const adamw_arguments *)arguments;
    float *weights = a.weight;
    float *exp_avgs = a.exp_avg;
    float *exp_avg_sqs = a.exp_avg_sq;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        int64_t left = part.end - i;
        vec grad = vec_load((const float *)a.grad + i, left) * (float)a.grad_scale;
        vec exp_avg = vec_fma(vec_load(exp_avgs + i, left), vec_of((float)a.beta1),
                              grad * (float)(1 - a.beta1));
        vec exp_avg_sq = vec_fma(vec_load(exp_avg_sqs + i, left), vec_of((float)a.beta2),
                                 grad * grad * (float)(1 - a.beta2));
        vec denominator = vec_fma(vec_sqrt(exp_avg_sq), vec_of((float)a.root_correction),
                                  vec_of((float)a.epsilon));
        vec decayed = vec_load(weights + i, left) * (float)a.decay;
        vec_store(exp_avgs + i, exp_avg, left);
        vec_store(exp_avg_sqs + i, exp_avg_sq, left);
        vec_store(weights + i, vec_fma(exp_avg / denominator, vec_of((float)-a.step_size), decayed),
                  left);
    }
}
