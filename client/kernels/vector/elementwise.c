/* The vector loops of arithmetic, of the elementary functions and of the 16-bit casts. */
#include "kernels/math/elementwise.h"

#include "common/half.h"
#include "kernels/vector/power.h"
#include "kernels/vector/trigonometry.h"

/* Defines a map_loop that computes `expression` from x and y, vectors of its inputs. */
#define DEFINE_LOOP(name, input_count, expression)                          \
    static void name(int64_t count, void *out, const void *const *inputs) { \
        const float *xs = inputs[0];                                        \
        const float *ys = inputs[(input_count)-1];                          \
        for (int64_t i = 0; i < count; i += LANES) {                        \
            vec x = vec_load(xs + i, count - i);                            \
            __attribute__((unused)) vec y = vec_load(ys + i, count - i);    \
            vec_store((float *)out + i, expression, count - i);             \
        }                                                                   \
    }

VEC_INLINE vec binary_cross_entropy(vec probability, vec target) {
    vec least = vec_of((float)BINARY_CROSS_ENTROPY_LEAST_LOG);
    return -target * vec_max(vec_log(probability), least) -
           (1 - target) * vec_max(vec_log1p(-probability), least);
}

DEFINE_LOOP(add_loop, 2, x + y)
DEFINE_LOOP(sub_loop, 2, x - y)
DEFINE_LOOP(mul_loop, 2, (x) * (y))
DEFINE_LOOP(div_loop, 2, x / y)
DEFINE_LOOP(pow_loop, 2, vec_pow(x, y))
DEFINE_LOOP(exp_loop, 1, vec_exp_unflushed(x))
DEFINE_LOOP(expm1_loop, 1, vec_expm1(x))
DEFINE_LOOP(log_loop, 1, vec_log(x))
DEFINE_LOOP(log1p_loop, 1, vec_log1p(x))
DEFINE_LOOP(sqrt_loop, 1, vec_sqrt(x))
DEFINE_LOOP(rsqrt_loop, 1, 1 / vec_sqrt(x))
DEFINE_LOOP(sin_loop, 1, vec_sin(x))
DEFINE_LOOP(cos_loop, 1, vec_cos(x))
DEFINE_LOOP(tanh_loop, 1, vec_tanh(x))
DEFINE_LOOP(erf_loop, 1, vec_erf(x))
DEFINE_LOOP(sigmoid_loop, 1, vec_sigmoid(x))
DEFINE_LOOP(binary_cross_entropy_loop, 2, binary_cross_entropy(x, y))

/* Defines the map_loop of a cast. The conversions have no branches, so the compiler vectorizes it.
 */
#define DEFINE_CAST(name, to_type, from_type, convert)                      \
    static void name(int64_t count, void *out, const void *const *inputs) { \
        const from_type *from = inputs[0];                                  \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {           \
            ((to_type *)out)[i] = convert(from[i]);                         \
        }                                                                   \
    }

DEFINE_CAST(from_bfloat16_loop, float, uint16_t, bfloat16_to_float)
DEFINE_CAST(to_bfloat16_loop, uint16_t, float, bfloat16_from_float)
DEFINE_CAST(from_float16_loop, float, uint16_t, float16_to_float)
DEFINE_CAST(to_float16_loop, uint16_t, float, float16_from_float)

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
    [LOOP_FROM_BFLOAT16] = from_bfloat16_loop,
    [LOOP_TO_BFLOAT16] = to_bfloat16_loop,
    [LOOP_FROM_FLOAT16] = from_float16_loop,
    [LOOP_TO_FLOAT16] = to_float16_loop,
};
