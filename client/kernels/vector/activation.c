/* The vector SiLU and GELU: x * sigmoid(u), with u = x * (linear + cubic * x^2). */
#include "kernels/nn/activation.h"
#include "kernels/vector/functions.h"

/* A sigmoid below 2^-FLUSHED_BITS is zero, so that its products with gradients stay normal. */
enum { FLUSHED_BITS = 48 };

/* Backward takes the sigmoids of so many vectors first, as shorter dependencies overlap better. */
enum { VECTORS_TOGETHER = 8 };

/* The arithmetic fills the CPU's queues, which then do not reach the next loads in time. */
VEC_INLINE void prefetch_ahead(const void *array, int64_t i) {
    enum { AHEAD = 256 };
    __builtin_prefetch((const float *)array + i + AHEAD);
}

/* 1 / (1 + 2^t). With t = n + r, the polynomial interpolates (2^r - 1) / r at Chebyshev's nodes
 * from -1/2 to 1/2. */
VEC_INLINE vec sigmoid_in_base_two(vec t) {
    static const float POWER[] = {0.000154531634F,
                                  0.00133908633F,
                                  0.00961808302F,
                                  0.0555035695F,
                                  0.240226507F,
                                  0.693147182F,
                                  1};
    const float rounder = ROUNDER + EXPONENT_BIAS;
    vec bounded = vec_max(t, vec_of(-FLUSHED_BITS));
    vec shifted = bounded + rounder;
    vec fraction = vec_polynomial(bounded - (shifted - rounder), POWER, COUNT_OF(POWER));
    vec sigmoid = 1 / vec_fma(fraction, (vec)((uvec)shifted << MANTISSA_BITS), vec_of(1));
    return vec_select(t > (float)FLUSHED_BITS, vec_of(0), sigmoid);
}

/* The coefficients of -u / ln(2), and of u's derivative, as floats. */
typedef struct coefficients {
    float linear;
    float cubic;
    float slope_constant;
    float slope_square;
} coefficients;

static coefficients coefficients_of(activation_form form) {
    return (coefficients){.linear = (float)(-M_LOG2E * form.linear),
                          .cubic = (float)(-M_LOG2E * form.cubic),
                          .slope_constant = (float)form.linear,
                          .slope_square = (float)(3 * form.cubic)};
}

/* constant + square * x^2. A `square` of 0 is left out, as it would make NaN of an infinite x. */
VEC_INLINE vec quadratic(vec x, float constant, float square) {
    return square == 0 ? vec_of(constant) : vec_fma(x * x, vec_of(square), vec_of(constant));
}

VEC_INLINE vec sigmoid_at(const activation_arguments *a, coefficients k, int64_t i, int64_t left) {
    vec x = vec_load((const float *)a->x + i, left);
    return sigmoid_in_base_two(x * quadratic(x, k.linear, k.cubic));
}

VEC_INLINE void forward_at(const activation_arguments *a, coefficients k, int64_t i, int64_t left) {
    vec result = vec_load((const float *)a->x + i, left) * sigmoid_at(a, k, i, left);
    if (a->factor)
        result *= vec_load((const float *)a->factor + i, left);
    vec_store((float *)a->out + i, result, left);
}

/* `s` is the sigmoid there. */
VEC_INLINE void backward_at(const activation_arguments *a, coefficients k, vec s, int64_t i,
                            int64_t left) {
    vec x = vec_load((const float *)a->x + i, left);
    vec grad = vec_load((const float *)a->grad + i, left);
    if (a->factor) {
        vec_store((float *)a->factor_grad + i, grad * (x * s), left);
        grad *= vec_load((const float *)a->factor + i, left);
    }
    vec slope = quadratic(x, k.slope_constant, k.slope_square);
    vec_store((float *)a->out + i, grad * vec_fma(x * s * (1 - s), slope, s), left);
}

VEC_INLINE void backward_together(const activation_arguments *a, coefficients k, int64_t first) {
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
    const coefficients k = coefficients_of(a.form);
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
    const coefficients k = coefficients_of(a.form);
    int64_t i = part.begin;
    for (; i + VECTORS_TOGETHER * LANES <= part.end; i += VECTORS_TOGETHER * LANES)
        backward_together(&a, k, i);
    for (; i < part.end; i += LANES)
        backward_at(&a, k, sigmoid_at(&a, k, i, part.end - i), i, part.end - i);
}
