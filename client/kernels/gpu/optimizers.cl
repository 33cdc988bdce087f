/* The updates of AdamW and SGD, with a thread for each element. */
#include "kernels/vector/adamw.h"

enum { THREADS = 256 };

KERNEL(THREADS)
adamw(BUFFER(weight), BUFFER(exp_avg), BUFFER(exp_avg_sq), READ_ONLY(grad), adamw_factors k,
      int64_t count) {
    BIND(float, weight);
    BIND(float, exp_avg);
    BIND(float, exp_avg_sq);
    BIND(const float, grad);
    int64_t i = (int64_t)block_x() * THREADS + thread_index();
    if (i >= count)
        return;
    float first_moment = exp_avg[i];
    float second_moment = exp_avg_sq[i];
    weight[i] = vec_adamw(&k, weight[i], grad[i], &first_moment, &second_moment);
    exp_avg[i] = first_moment;
    exp_avg_sq[i] = second_moment;
}

KERNEL(THREADS)
sgd(BUFFER(weight), BUFFER(momentum_buffer), READ_ONLY(grad), float grad_scale, float learning_rate,
    float weight_decay, float momentum, int has_momentum, int nesterov, int64_t count) {
    BIND(float, weight);
    BIND(float, momentum_buffer);
    BIND(const float, grad);
    int64_t i = (int64_t)block_x() * THREADS + thread_index();
    if (i >= count)
        return;
    float before = weight[i];
    float change = grad[i] * grad_scale + weight_decay * before;
    if (has_momentum) {
        float kept = vec_flush(momentum * momentum_buffer[i] + change, SGD_LEAST_MOMENTUM);
        momentum_buffer[i] = kept;
        change = nesterov ? change + momentum * kept : kept;
    }
    weight[i] = before - learning_rate * change;
}
