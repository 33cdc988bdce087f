/* Defines each elementwise op's loop from one expression, for every dtype that the op has. */
#include "kernels/math/elementwise.h"

#include <complex.h>
#include <tgmath.h>

#include "kernels/family.h"

/* Defines a map_loop that computes `expression` from x, y and z, the elements of its inputs. */
#define DEFINE_LOOP(linkage, name, type, input_count, expression)            \
    linkage void name(int64_t count, void *out, const void *const *inputs) { \
        const type *xs = inputs[0];                                          \
        const type *ys = inputs[(input_count) > 1 ? 1 : 0];                  \
        const type *zs = inputs[(input_count) > 2 ? 2 : 0];                  \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {            \
            __attribute__((unused)) type x = xs[i];                          \
            __attribute__((unused)) type y = ys[i];                          \
            __attribute__((unused)) type z = zs[i];                          \
            ((type *)out)[i] = (type)(expression);                           \
        }                                                                    \
    }

/* Each LOOP_ macro defines static loops for some dtypes, and the ENTRY_ macro of the same name
 * enters them in a TABLE. */
#define LOOP_FLOATS(name, input_count, expression)                      \
    DEFINE_LOOP(static, name##_float32, float, input_count, expression) \
    DEFINE_LOOP(static, name##_float64, double, input_count, expression)
#define LOOP_COMPLEX(name, input_count, expression) \
    DEFINE_LOOP(static, name##_complex64, complex64, input_count, expression)
#define LOOP_INTEGER(name, type, input_count, expression) \
    DEFINE_LOOP(static, name##_int64, type, input_count, expression)

#define ENTRY_FLOATS(name) [HP_FLOAT32] = name##_float32, [HP_FLOAT64] = name##_float64
#define ENTRY_COMPLEX(name) [HP_COMPLEX64] = name##_complex64
#define ENTRY_INTEGER(name) [HP_INT64] = name##_int64

#define TABLE(name, ...) const elementwise_loops name##_loops = {.by_dtype = {__VA_ARGS__}}

/* The loops and the table of an op on floats. */
#define FOR_FLOATS(name, input_count, expression) \
    LOOP_FLOATS(name, input_count, expression)    \
    TABLE(name, ENTRY_FLOATS(name))

/* The loops and the table of an op on floats and integers. */
#define FOR_REALS(name, input_count, expression)         \
    LOOP_FLOATS(name, input_count, expression)           \
    LOOP_INTEGER(name, int64_t, input_count, expression) \
    TABLE(name, ENTRY_FLOATS(name), ENTRY_INTEGER(name))

/* The loops and the table of an op on every dtype. Integers are unsigned, so overflow wraps. */
#define FOR_ALL(name, input_count, expression)            \
    LOOP_FLOATS(name, input_count, expression)            \
    LOOP_COMPLEX(name, input_count, expression)           \
    LOOP_INTEGER(name, uint64_t, input_count, expression) \
    TABLE(name, ENTRY_FLOATS(name), ENTRY_COMPLEX(name), ENTRY_INTEGER(name))

/* ---- Arithmetic ---- */

FOR_ALL(add, 2, x + y);
FOR_ALL(sub, 2, x - y);
FOR_ALL(mul, 2, (x) * (y));
FOR_ALL(neg, 1, -x);

LOOP_FLOATS(div, 2, x / y)
LOOP_COMPLEX(div, 2, x / y)
TABLE(div, ENTRY_FLOATS(div), ENTRY_COMPLEX(div));

/* As in PyTorch, a negative power of an integer is 0 unless the base is 1 or -1. */
static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits != 0; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (int64_t)result;
}

LOOP_FLOATS(pow, 2, pow(x, y))
LOOP_INTEGER(pow, int64_t, 2, integer_power(x, y))
TABLE(pow, ENTRY_FLOATS(pow), ENTRY_INTEGER(pow));

LOOP_FLOATS(abs, 1, fabs(x))
LOOP_COMPLEX(abs, 1, cabsf(x))
LOOP_INTEGER(abs, uint64_t, 1, x > INT64_MAX ? -x : x)
TABLE(abs, ENTRY_FLOATS(abs), ENTRY_COMPLEX(abs), ENTRY_INTEGER(abs));

LOOP_COMPLEX(conj, 1, conjf(x))
TABLE(conj, ENTRY_COMPLEX(conj));

LOOP_COMPLEX(imag, 1, cimagf(x))
TABLE(imag, ENTRY_COMPLEX(imag));

/* ---- Comparing and picking ---- */

FOR_ALL(eq, 2, x == y);
FOR_ALL(ne, 2, x != y);
FOR_REALS(lt, 2, x < y);
FOR_REALS(le, 2, x <= y);
FOR_REALS(gt, 2, x > y);
FOR_REALS(ge, 2, x >= y);

FOR_ALL(logical_and, 2, x != 0 && y != 0);
FOR_ALL(logical_or, 2, x != 0 || y != 0);
FOR_ALL(logical_not, 1, x == 0);

FOR_ALL(where, 3, x != 0 ? y : z);
FOR_REALS(maximum, 2, x < y || isnan((double)y) ? y : x);
FOR_REALS(minimum, 2, x > y || isnan((double)y) ? y : x);

/* ---- Functions of one number ---- */

FOR_FLOATS(exp, 1, exp(x));
FOR_FLOATS(expm1, 1, expm1(x));
FOR_FLOATS(log, 1, log(x));
FOR_FLOATS(log1p, 1, log1p(x));
FOR_FLOATS(sqrt, 1, sqrt(x));
FOR_FLOATS(rsqrt, 1, 1 / sqrt(x));
FOR_FLOATS(sin, 1, sin(x));
FOR_FLOATS(cos, 1, cos(x));
FOR_FLOATS(tanh, 1, tanh(x));
FOR_FLOATS(erf, 1, erf(x));
FOR_FLOATS(sigmoid, 1, 1 / (1 + exp(-x)));

FOR_REALS(sign, 1, (x > 0) - (x < 0));

/* The loops and the table of a rounding function, which leaves integers as they are. */
#define FOR_ROUNDING(name, expression) \
    LOOP_FLOATS(name, 1, expression)   \
    LOOP_INTEGER(name, int64_t, 1, x)  \
    TABLE(name, ENTRY_FLOATS(name), ENTRY_INTEGER(name))

FOR_ROUNDING(floor, floor(x));
FOR_ROUNDING(ceil, ceil(x));
FOR_ROUNDING(round, nearbyint(x));

/* ---- Neural networks ---- */

FOR_REALS(relu, 1, x < 0 ? 0 : x);
FOR_FLOATS(threshold_backward, 2, y <= 0 ? 0 : x);

#define CLAMP_LOG(logarithm) fmax(logarithm, BINARY_CROSS_ENTROPY_LEAST_LOG)
FOR_FLOATS(binary_cross_entropy, 2,
           isnan(x) ? x : (-y) * CLAMP_LOG(log(x)) - (1 - y) * CLAMP_LOG(log1p(-x)));

DEFINE_LOOP(extern, additive_mask_float32, float, 1, x != 0 ? 0 : -INFINITY)
DEFINE_LOOP(extern, moving_average_float64, double, 3, y == 0 ? z : x * y + z)

void kernel_activation(hp_ctx *c, hp_dtype dtype, const activation_arguments *a, int64_t count) {
    const kernel_family *family = kernels_for(c, dtype);
    pool_for(c, a->grad ? family->activation_backward : family->activation, a, count, POOL_GRAIN);
}
