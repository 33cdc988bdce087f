/* The reference loops of arithmetic and of the elementary functions. */
#include "kernels/math/elementwise.h"

#include "kernels/float64/real.h"

static double binary_cross_entropy(double probability, double target) {
    if (isnan(probability))
        return probability;
    return -target * fmax(log(probability), BINARY_CROSS_ENTROPY_LEAST_LOG) -
           (1 - target) * fmax(log1p(-probability), BINARY_CROSS_ENTROPY_LEAST_LOG);
}

DEFINE_MAP_LOOP(static, add_loop, real, 2, x + y)
DEFINE_MAP_LOOP(static, sub_loop, real, 2, x - y)
DEFINE_MAP_LOOP(static, mul_loop, real, 2, (x) * (y))
DEFINE_MAP_LOOP(static, div_loop, real, 2, x / y)
DEFINE_MAP_LOOP(static, pow_loop, real, 2, pow(x, y))
DEFINE_MAP_LOOP(static, exp_loop, real, 1, exp(x))
DEFINE_MAP_LOOP(static, expm1_loop, real, 1, expm1(x))
DEFINE_MAP_LOOP(static, log_loop, real, 1, log(x))
DEFINE_MAP_LOOP(static, log1p_loop, real, 1, log1p(x))
DEFINE_MAP_LOOP(static, sqrt_loop, real, 1, sqrt(x))
DEFINE_MAP_LOOP(static, rsqrt_loop, real, 1, 1 / sqrt(x))
DEFINE_MAP_LOOP(static, sin_loop, real, 1, sin(x))
DEFINE_MAP_LOOP(static, cos_loop, real, 1, cos(x))
DEFINE_MAP_LOOP(static, tanh_loop, real, 1, tanh(x))
DEFINE_MAP_LOOP(static, erf_loop, real, 1, erf(x))
DEFINE_MAP_LOOP(static, sigmoid_loop, real, 1, 1 / (1 + exp(-x)))
DEFINE_MAP_LOOP(static, binary_cross_entropy_loop, real, 2, binary_cross_entropy(x, y))

map_loop *const KERNEL(loops)[FAMILY_LOOP_COUNT] = {
    [LOOP_ADD] = add_loop,
    [LOOP_SUB] = sub_loop,
    [LOOP_MUL] = mul_loop,
    [LOOP_DIV] = div_loop,
    [LOOP_POW] = pow_loop,
    [LOOP_EXP] = exp_loop,
    [LOOP_EXPM1] = expm1_loop,
    [LOOP_LOG] = log_loop,
    [LOOP_LOG1P] = log1p_loop,
    [LOOP_SQRT] = sqrt_loop,
    [LOOP_RSQRT] = rsqrt_loop,
    [LOOP_SIN] = sin_loop,
    [LOOP_COS] = cos_loop,
    [LOOP_TANH] = tanh_loop,
    [LOOP_ERF] = erf_loop,
    [LOOP_SIGMOID] = sigmoid_loop,
    [LOOP_BINARY_CROSS_ENTROPY] = binary_cross_entropy_loop,
};
