/* The vector SiLU and GELU: x * sigmoid(x * (linear + cubic * x^2)). */
#include "kernels/math/elementwise.h"
#include "kernels/vector/functions.h"

/* A `cubic` of 0 is left out, as it would make NaN of an infinite x. */
VEC_INLINE vec sigmoid_of(vec x, float linear, float cubic) {
    vec slope = cubic == 0 ? vec_of(-linear) : vec_fma(x * cubic, -x, vec_of(-linear));
    return 1 / (1 + vec_exp(x * slope));
}

void KERNEL(activation)(const void *arguments, piece part) {
    const activation_arguments a = *(const activation_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec result = x * sigmoid_of(x, (float)a.form.linear, (float)a.form.cubic);
        if (a.factor)
            result *= vec_load((const float *)a.factor + i, part.end - i);
        vec_store((float *)a.out + i, result, part.end - i);
    }
}

void KERNEL(activation_backward)(const void *arguments, piece part) {
    const activation_arguments a = *(const activation_arguments *)arguments;
    float linear = (float)a.form.linear;
    float cubic = (float)a.form.cubic;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec grad = vec_load((const float *)a.grad + i, part.end - i);
        vec s = sigmoid_of(x, linear, cubic);
        if (a.factor) {
            vec_store((float *)a.factor_grad + i, grad * (x * s), part.end - i);
            grad *= vec_load((const float *)a.factor + i, part.end - i);
        }
        vec inner_slope = vec_fma(x * (3 * cubic), x, vec_of(linear));
        vec_store((float *)a.out + i, grad * vec_fma(x * s * (1 - s), inner_slope, s),
                  part.end - i);
    }
}
