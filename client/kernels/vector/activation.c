/* Activations of the form x * sigmoid(x * (linear + cubic * x^2)). */
#include "kernels/vector/functions.h"

/* An infinite x must not meet a `cubic` of 0. */
VEC_INLINE vec gate_of(vec x, float linear, float cubic) {
    vec slope = cubic == 0 ? vec_of(-linear) : vec_fma(x * cubic, -x, vec_of(-linear));
    return 1 / (1 + vec_exp(x * slope));
}

void KERNEL(gated)(const void *arguments, piece part) {
    const gated_arguments a = *(const gated_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec_store((float *)a.out + i, x * gate_of(x, (float)a.form.linear, (float)a.form.cubic),
                  part.end - i);
    }
}

void KERNEL(gated_backward)(const void *arguments, piece part) {
    const gated_arguments a = *(const gated_arguments *)arguments;
    float linear = (float)a.form.linear;
    float cubic = (float)a.form.cubic;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec grad = vec_load((const float *)a.grad + i, part.end - i);
        vec s = gate_of(x, linear, cubic);
        vec inner_slope = vec_fma(x * (3 * cubic), x, vec_of(linear));
        vec_store((float *)a.out + i, grad * vec_fma(x * s * (1 - s), inner_slope, s),
                  part.end - i);
    }
}
