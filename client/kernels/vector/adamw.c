/* The float32 AdamW update, with the gradient's scaling in the same pass. */
#include "kernels/vector/adamw.h"
#include "kernels/nn/optimizers.h"

/* The loop waits for memory, and a CPU's own prefetcher stops at the end of each page. */
enum { LINE = 16, AHEAD = 16 * LINE };

VEC_INLINE void update(const adamw_arguments *a, const adamw_factors *k, int64_t i, int64_t left) {
    float *weights = (float *)a->weight + i;
    float *exp_avgs = (float *)a->exp_avg + i;
    float *exp_avg_sqs = (float *)a->exp_avg_sq + i;
    vec exp_avg = vec_load(exp_avgs, left);
    vec exp_avg_sq = vec_load(exp_avg_sqs, left);
    vec weight = vec_adamw(k, vec_load(weights, left), vec_load((const float *)a->grad + i, left),
                           &exp_avg, &exp_avg_sq);
    vec_store(exp_avgs, exp_avg, left);
    vec_store(exp_avg_sqs, exp_avg_sq, left);
    vec_store(weights, weight, left);
}

void KERNEL(adamw)(const void *arguments, piece part) {
    const adamw_arguments a = *(const adamw_arguments *)arguments;
    const adamw_factors k = adamw_factors_of(&a);
    int64_t i = part.begin;
    for (; i + LINE <= part.end; i += LINE) {
        __builtin_prefetch((const float *)a.grad + i + AHEAD);
        __builtin_prefetch((const float *)a.weight + i + AHEAD);
        __builtin_prefetch((const float *)a.exp_avg + i + AHEAD);
        __builtin_prefetch((const float *)a.exp_avg_sq + i + AHEAD);
        for (int lane = 0; lane < LINE; lane += LANES)
            update(&a, &k, i + lane, LANES);
    }
    for (; i < part.end; i += LANES)
        update(&a, &k, i, part.end - i);
}
