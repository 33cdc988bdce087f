/* Defines each elementwise op's loop from one expression, for every dtype that the op has. Where
 * speed or an elementary function calls for it, the loops on floats are the kernel family's. */
#include "kernels/math/elementwise.h"

#include <complex.h>
#include <tgmath.h>

#include "common/math/elementary.h"
#include "kernels/math/integer_power.h"

/* Each LOOP_ macro defines static loops for some dtypes, and the ENTRY_ macro of the same name
 * enters them in a TABLE. */
#define LOOP_FLOATS(name, input_count, expression)                          \
    DEFINE_MAP_LOOP(static, name##_float32, float, input_count, expression) \
    DEFINE_MAP_LOOP(static, name##_float64, double, input_count, expression)
#define LOOP_COMPLEX(name, input_count, expression) \
    DEFINE_MAP_LOOP(static, name##_complex64, complex64, input_count, expression)
#define LOOP_INTEGER(name, type, input_count, expression) \
    DEFINE_MAP_LOOP(static, name##_int64, type, input_count, expression)
#define LOOP_NUMBERS(name, input_count, expression) \
    DEFINE_MAP_LOOP(static, name##_numbers, double, input_count, expression)

#define ENTRY_FLOATS(name) \
    .by_dtype[HP_FLOAT32] = name##_float32, .by_dtype[HP_FLOAT64] = name##_float64
#define ENTRY_COMPLEX(name) .by_dtype[HP_COMPLEX64] = name##_complex64
#define ENTRY_INTEGER(name) .by_dtype[HP_INT64] = name##_int64
#define ENTRY_NUMBERS(name) \
    .on_numbers = (&(const elementwise_loops){.by_dtype[HP_FLOAT64] = name##_numbers})

/* `op` is the map_op under which kernels/gpu has the same expression. */
#define TABLE(name, op, ...) const elementwise_loops name##_loops = {.on_gpu = (op), __VA_ARGS__}

/* The loops and the table of an op on floats. */
#define FOR_FLOATS(name, op, input_count, expression) \
    LOOP_FLOATS(name, input_count, expression)        \
    TABLE(name, op, ENTRY_FLOATS(name))

/* The loops and the table of an op on floats and integers. */
#define FOR_REALS(name, op, input_count, expression)     \
    LOOP_FLOATS(name, input_count, expression)           \
    LOOP_INTEGER(name, int64_t, input_count, expression) \
    TABLE(name, op, ENTRY_FLOATS(name), ENTRY_INTEGER(name))

/* The loops and the table of an op on every dtype. Integers are unsigned, so overflow wraps. */
#define FOR_ALL(name, op, input_count, expression)        \
    LOOP_FLOATS(name, input_count, expression)            \
    LOOP_COMPLEX(name, input_count, expression)           \
    LOOP_INTEGER(name, uint64_t, input_count, expression) \
    TABLE(name, op, ENTRY_FLOATS(name), ENTRY_COMPLEX(name), ENTRY_INTEGER(name))

/* ---- Complex numbers, written out because C's operators and cabsf differ between libraries ----
 */

static complex64 complex_of(float real, float imaginary) {
    union {
        float parts[2];
        complex64 whole;
    } number = {.parts = {real, imaginary}};
    return number.whole;
}

static complex64 complex_product(complex64 x, complex64 y) {
    return complex_of(crealf(x) * crealf(y) - cimagf(x) * cimagf(y),
                      crealf(x) * cimagf(y) + cimagf(x) * crealf(y));
}

/* Smith's method, which divides through by the divisor's larger part so as not to overflow. */
static complex64 complex_quotient(complex64 x, complex64 y) {
    if (fabsf(crealf(y)) < fabsf(cimagf(y))) { /* multiplies both by -i */
        x = complex_of(cimagf(x), -crealf(x));
        y = complex_of(cimagf(y), -crealf(y));
    }
    if (cimagf(y) == 0)
        return complex_of(crealf(x) / crealf(y), cimagf(x) / crealf(y));
    float ratio = cimagf(y) / crealf(y);
    float divisor = crealf(y) + cimagf(y) * ratio;
    return complex_of((crealf(x) + cimagf(x) * ratio) / divisor,
                      (cimagf(x) - crealf(x) * ratio) / divisor);
}

/* The parts are scaled where their squares would overflow or underflow. */
static float complex_magnitude(complex64 x) {
    float real = fabsf(crealf(x));
    float imaginary = fabsf(cimagf(x));
    if (real == INFINITY || imaginary == INFINITY)
        return INFINITY;
    float size = real + imaginary;
    float scale = size > 0x1p50F ? 0x1p-90F : size < 0x1p-50F ? 0x1p90F : 1;
    real *= scale;
    imaginary *= scale;
    return sqrtf(real * real + imaginary * imaginary) / scale;
}

/* ---- Arithmetic ---- */

LOOP_COMPLEX(add, 2, x + y)
LOOP_INTEGER(add, uint64_t, 2, x + y)
TABLE(add, MAP_ADD, .of_family = LOOP_ADD, ENTRY_COMPLEX(add), ENTRY_INTEGER(add));

LOOP_COMPLEX(sub, 2, x - y)
LOOP_INTEGER(sub, uint64_t, 2, x - y)
TABLE(sub, MAP_SUB, .of_family = LOOP_SUB, ENTRY_COMPLEX(sub), ENTRY_INTEGER(sub));

LOOP_COMPLEX(mul, 2, complex_product(x, y))
LOOP_INTEGER(mul, uint64_t, 2, (x) * (y))
TABLE(mul, MAP_MUL, .of_family = LOOP_MUL, ENTRY_COMPLEX(mul), ENTRY_INTEGER(mul));

LOOP_COMPLEX(div, 2, complex_quotient(x, y))
TABLE(div, MAP_DIV, .of_family = LOOP_DIV, ENTRY_COMPLEX(div));

FOR_ALL(neg, MAP_NEG, 1, -x);

LOOP_NUMBERS(pow, 2, math_pow(x, y))
LOOP_INTEGER(pow, int64_t, 2, integer_power(x, y))
TABLE(pow, MAP_POW, .of_family = LOOP_POW, ENTRY_NUMBERS(pow), ENTRY_INTEGER(pow));

LOOP_FLOATS(abs, 1, fabs(x))
LOOP_COMPLEX(abs, 1, complex_magnitude(x))
LOOP_INTEGER(abs, uint64_t, 1, x > INT64_MAX ? -x : x)
TABLE(abs, MAP_ABS, ENTRY_FLOATS(abs), ENTRY_COMPLEX(abs), ENTRY_INTEGER(abs));

LOOP_COMPLEX(conj, 1, conjf(x))
TABLE(conj, MAP_NOT_ON_GPU, ENTRY_COMPLEX(conj));

LOOP_COMPLEX(imag, 1, cimagf(x))
TABLE(imag, MAP_NOT_ON_GPU, ENTRY_COMPLEX(imag));

/* ---- Comparing and picking ---- */

FOR_ALL(eq, MAP_EQ, 2, x == y);
FOR_ALL(ne, MAP_NE, 2, x != y);
FOR_REALS(lt, MAP_LT, 2, x < y);
FOR_REALS(le, MAP_LE, 2, x <= y);
FOR_REALS(gt, MAP_GT, 2, x > y);
FOR_REALS(ge, MAP_GE, 2, x >= y);

FOR_ALL(logical_and, MAP_AND, 2, x != 0 && y != 0);
FOR_ALL(logical_or, MAP_OR, 2, x != 0 || y != 0);
FOR_ALL(logical_not, MAP_NOT, 1, x == 0);

FOR_ALL(where, MAP_WHERE, 3, x != 0 ? y : z);
FOR_REALS(maximum, MAP_MAXIMUM, 2, x < y || isnan((double)y) ? y : x);
FOR_REALS(minimum, MAP_MINIMUM, 2, x > y || isnan((double)y) ? y : x);

/* ---- Functions of one number ---- */

/* The table of an elementary function, and its loop on numbers. */
#define FOR_FUNCTION(name, op, loop, expression) \
    LOOP_NUMBERS(name, 1, expression)            \
    TABLE(name, op, .of_family = (loop), ENTRY_NUMBERS(name))

FOR_FUNCTION(exp, MAP_EXP, LOOP_EXP, math_exp(x));
FOR_FUNCTION(expm1, MAP_EXPM1, LOOP_EXPM1, math_expm1(x));
FOR_FUNCTION(log, MAP_LOG, LOOP_LOG, math_log(x));
FOR_FUNCTION(log1p, MAP_LOG1P, LOOP_LOG1P, math_log1p(x));
FOR_FUNCTION(sin, MAP_SIN, LOOP_SIN, math_sin(x));
FOR_FUNCTION(cos, MAP_COS, LOOP_COS, math_cos(x));
FOR_FUNCTION(tanh, MAP_TANH, LOOP_TANH, math_tanh(x));
FOR_FUNCTION(erf, MAP_ERF, LOOP_ERF, math_erf(x));
FOR_FUNCTION(sigmoid, MAP_SIGMOID, LOOP_SIGMOID, 1 / (1 + math_exp(-x)));
TABLE(sqrt, MAP_SQRT, .of_family = LOOP_SQRT);
TABLE(rsqrt, MAP_RSQRT, .of_family = LOOP_RSQRT);

FOR_REALS(sign, MAP_SIGN, 1, (x > 0) - (x < 0));

/* The loops and the table of a rounding function, which leaves integers as they are. */
#define FOR_ROUNDING(name, op, expression) \
    LOOP_FLOATS(name, 1, expression)       \
    LOOP_INTEGER(name, int64_t, 1, x)      \
    TABLE(name, op, ENTRY_FLOATS(name), ENTRY_INTEGER(name))

FOR_ROUNDING(floor, MAP_FLOOR, floor(x));
FOR_ROUNDING(ceil, MAP_CEIL, ceil(x));
FOR_ROUNDING(round, MAP_ROUND, nearbyint(x));

/* ---- Neural networks ---- */

/* ReLU gives +0 for -0. Clang 14 for AArch64 would do so even if the comparison kept the sign. */
FOR_REALS(relu, MAP_RELU, 1, x <= 0 ? 0 : x);
FOR_FLOATS(threshold_backward, MAP_THRESHOLD_BACKWARD, 2, y <= 0 ? 0 : x);

TABLE(binary_cross_entropy, MAP_NOT_ON_GPU, .of_family = LOOP_BINARY_CROSS_ENTROPY);

DEFINE_MAP_LOOP(static, additive_mask_float32, float, 1, x != 0 ? 0 : -INFINITY)
TABLE(additive_mask, MAP_ADDITIVE_MASK, .by_dtype[HP_FLOAT32] = additive_mask_float32);

DEFINE_MAP_LOOP(static, moving_average_float64, double, 3, y == 0 ? z : x * y + z)
TABLE(moving_average, MAP_NOT_ON_GPU, .by_dtype[HP_FLOAT64] = moving_average_float64);
