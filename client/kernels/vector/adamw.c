/* The AdamW update, with the gradient's scaling in the same pass. */
#include "kernels/vector/vec.h"

void KERNEL(adamw)(const void *arguments, piece part) {
    const adamw_arguments a = *(const adamw_arguments *)arguments;
    float *weights = a.weight;
    float *means = a.mean;
    float *square_means = a.square_mean;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        int64_t left = part.end - i;
        vec grad = vec_load((const float *)a.grad + i, left) * (float)a.grad_scale;
        vec mean =
            vec_fma(vec_load(means + i, left), vec_of((float)a.beta1), grad * (float)(1 - a.beta1));
        vec square_mean = vec_fma(vec_load(square_means + i, left), vec_of((float)a.beta2),
                                  grad * grad * (float)(1 - a.beta2));
        vec denominator = vec_fma(vec_sqrt(square_mean), vec_of((float)a.root_correction),
                                  vec_of((float)a.epsilon));
        vec decayed = vec_load(weights + i, left) * (float)a.decay;
        vec_store(means + i, mean, left);
        vec_store(square_means + i, square_mean, left);
        vec_store(weights + i, vec_fma(mean / denominator, vec_of((float)-a.step_size), decayed),
                  left);
    }
}
