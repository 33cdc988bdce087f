/* The float32 AdamW update, with the gradient's scaling in the same pass. */
#include "kernels/nn/optimizers.h"
#include "kernels/vector/vec.h"

/* The loop waits for memory, and a CPU's own prefetcher stops at the end of each page. */
enum { LINE = 16, AHEAD = 16 * LINE };

/* Zero in the lanes whose magnitude is below `least`. */
VEC_INLINE vec flush(vec x, float least) {
    return (vec)((ivec)x & ~((vec)((ivec)x & INT32_MAX) < least));
}

VEC_INLINE void update(const adamw_arguments *a, int64_t i, int64_t left) {
    float *weights = (float *)a->weight + i;
    float *exp_avgs = (float *)a->exp_avg + i;
    float *exp_avg_sqs = (float *)a->exp_avg_sq + i;
    vec grad = flush(vec_load((const float *)a->grad + i, left),
                     (float)(ADAMW_LEAST_GRADIENT / a->grad_scale)) *
               (float)a->grad_scale;
    vec exp_avg =
        vec_fma(vec_load(exp_avgs, left), vec_of((float)a->beta1), grad * (float)(1 - a->beta1));
    vec exp_avg_sq = vec_fma(vec_load(exp_avg_sqs, left), vec_of((float)a->beta2),
                             grad * grad * (float)(1 - a->beta2));
    exp_avg = flush(exp_avg, ADAMW_LEAST_MOMENT);
    exp_avg_sq = flush(exp_avg_sq, ADAMW_LEAST_MOMENT);
    vec denominator =
        vec_fma(vec_sqrt(exp_avg_sq), vec_of((float)a->root_correction), vec_of((float)a->epsilon));
    vec decayed = vec_load(weights, left) * (float)a->decay;
    vec_store(exp_avgs, exp_avg, left);
    vec_store(exp_avg_sqs, exp_avg_sq, left);
    vec_store(weights, vec_fma(exp_avg / denominator, vec_of((float)-a->step_size), decayed), left);
}

void KERNEL(adamw)(const void *arguments, piece part) {
    const adamw_arguments a = *(const adamw_arguments *)arguments;
    int64_t i = part.begin;
    for (; i + LINE <= part.end; i += LINE) {
        __builtin_prefetch((const float *)a.grad + i + AHEAD);
        __builtin_prefetch((const float *)a.weight + i + AHEAD);
        __builtin_prefetch((const float *)a.exp_avg + i + AHEAD);
        __builtin_prefetch((const float *)a.exp_avg_sq + i + AHEAD);
        for (int lane = 0; lane < LINE; lane += LANES)
            update(&a, i + lane, LANES);
    }
    for (; i < part.end; i += LANES)
        update(&a, i, part.end - i);
}
