/* The vector loops of SiLU and GELU. */
#include "kernels/nn/activation.h"
#include "kernels/vector/activation.h"

/* Backward takes the sigmoids of so many vectors first, as shorter dependencies overlap better. */
enum { VECTORS_TOGETHER = 8 };

/* The arithmetic fills the CPU's queues, which then do not reach the next loads in time. */
VEC_INLINE void prefetch_ahead(const void *array, int64_t i) {
    enum { AHEAD = 256 };
    __builtin_prefetch((const float *)array + i + AHEAD);
}

VEC_INLINE vec sigmoid_at(const activation_arguments *a, activation_factors k, int64_t i,
                          int64_t left) {
    return vec_activation_sigmoid(k, vec_load((const float *)a->x + i, left));
}

VEC_INLINE void forward_at(const activation_arguments *a, activation_factors k, int64_t i,
                           int64_t left) {
    vec result = vec_load((const float *)a->x + i, left) * sigmoid_at(a, k, i, left);
    if (a->factor)
        result *= vec_load((const float *)a->factor + i, left);
    vec_store((float *)a->out + i, result, left);
}

/* `s` is the sigmoid there. */
VEC_INLINE void backward_at(const activation_arguments *a, activation_factors k, vec s, int64_t i,
                            int64_t left) {
    vec x = vec_load((const float *)a->x + i, left);
    vec grad = vec_load((const float *)a->grad + i, left);
    if (a->factor) {
        vec_store((float *)a->factor_grad + i, grad * (x * s), left);
        grad *= vec_load((const float *)a->factor + i, left);
    }
    vec_store((float *)a->out + i, grad * vec_activation_slope(k, x, s), left);
}

VEC_INLINE void backward_together(const activation_arguments *a, activation_factors k,
                                  int64_t first) {
    vec sigmoids[VECTORS_TOGETHER];
    for (int64_t v = 0, i = first; v < VECTORS_TOGETHER; v++, i += LANES) {
        prefetch_ahead(a->x, i);
        prefetch_ahead(a->grad, i);
        prefetch_ahead(a->out, i);
        if (a->factor) {
            prefetch_ahead(a->factor, i);
            prefetch_ahead(a->factor_grad, i);
        }
        sigmoids[v] = sigmoid_at(a, k, i, LANES);
    }
    for (int64_t v = 0; v < VECTORS_TOGETHER; v++)
        backward_at(a, k, sigmoids[v], first + v * LANES, LANES);
}

void KERNEL(activation)(const void *arguments, piece part) {
    const activation_arguments a = *(const activation_arguments *)arguments;
    const activation_factors k = activation_factors_of(a.form);
    int64_t i = part.begin;
    for (; i + LANES <= part.end; i += LANES) {
        prefetch_ahead(a.x, i);
        prefetch_ahead(a.out, i);
        if (a.factor)
            prefetch_ahead(a.factor, i);
        forward_at(&a, k, i, LANES);
    }
    if (i < part.end)
        forward_at(&a, k, i, part.end - i);
}

void KERNEL(activation_backward)(const void *arguments, piece part) {
    const activation_arguments a = *(const activation_arguments *)arguments;
    const activation_factors k = activation_factors_of(a.form);
    int64_t i = part.begin;
    for (; i + VECTORS_TOGETHER * LANES <= part.end; i += VECTORS_TOGETHER * LANES)
        backward_together(&a, k, i);
    for (; i < part.end; i += LANES)
        backward_at(&a, k, sigmoid_at(&a, k, i, part.end - i), i, part.end - i);
}
