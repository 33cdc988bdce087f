/* GELU in its tanh approximation, written as x * sigmoid(x * (LINEAR + CUBIC * x^2)). */
#include "kernels/vector/functions.h"

static const float LINEAR = (float)GELU_LINEAR;
static const float CUBIC = (float)(GELU_LINEAR * GELU_CUBIC);

VEC_INLINE vec gate(vec x) {
    return 1 / (1 + vec_exp(x * vec_fma(x * x, vec_of(-CUBIC), vec_of(-LINEAR))));
}

void KERNEL(gelu)(const void *arguments, piece part) {
    const activation_arguments a = *(const activation_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec_store((float *)a.out + i, x * gate(x), part.end - i);
    }
}

void KERNEL(gelu_backward)(const void *arguments, piece part) {
    const activation_arguments a = *(const activation_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec grad = vec_load((const float *)a.grad + i, part.end - i);
        vec s = gate(x);
        vec inner_slope = vec_fma(x * x, vec_of(3 * CUBIC), vec_of(LINEAR));
        vec_store((float *)a.out + i, grad * vec_fma(x * s * (1 - s), inner_slope, s),
                  part.end - i);
    }
}
