/* Defines each elementwise op's loop from one expression, for every dtype that the op has. Where
 * speed or an elementary function calls for it, the loops on floats are the kernel family's. */
#include "kernels/math/elementwise.h"

#include <complex.h>
#include <tgmath.h>

#include "common/math/elementary.h"
#include "kernels/family.h"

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
#define ENTRY_NUMBERS(name) .on_numbers = name##_numbers

#define TABLE(name, ...) const elementwise_loops name##_loops = {__VA_ARGS__}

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
TABLE(add, .of_family = LOOP_ADD, ENTRY_COMPLEX(add), ENTRY_INTEGER(add));

LOOP_COMPLEX(sub, 2, x - y)
LOOP_INTEGER(sub, uint64_t, 2, x - y)
TABLE(sub, .of_family = LOOP_SUB, ENTRY_COMPLEX(sub), ENTRY_INTEGER(sub));

LOOP_COMPLEX(mul, 2, complex_product(x, y))
LOOP_INTEGER(mul, uint64_t, 2, (x) * (y))
TABLE(mul, .of_family = LOOP_MUL, ENTRY_COMPLEX(mul), ENTRY_INTEGER(mul));

LOOP_COMPLEX(div, 2, complex_quotient(x, y))
TABLE(div, .of_family = LOOP_DIV, ENTRY_COMPLEX(div));

FOR_ALL(neg, 1, -x);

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

LOOP_NUMBERS(pow, 2, math_pow(x, y))
LOOP_INTEGER(pow, int64_t, 2, integer_power(x, y))
TABLE(pow, .of_family = LOOP_POW, ENTRY_NUMBERS(pow), ENTRY_INTEGER(pow));

LOOP_FLOATS(abs, 1, fabs(x))
LOOP_COMPLEX(abs, 1, complex_magnitude(x))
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

/* The table of an elementary function, and its loop on numbers. */
#define FOR_FUNCTION(name, loop, expression) \
    LOOP_NUMBERS(name, 1, expression)        \
    TABLE(name, .of_family = (loop), ENTRY_NUMBERS(name))

FOR_FUNCTION(exp, LOOP_EXP, math_exp(x));
FOR_FUNCTION(expm1, LOOP_EXPM1, math_expm1(x));
FOR_FUNCTION(log, LOOP_LOG, math_log(x));
FOR_FUNCTION(log1p, LOOP_LOG1P, math_log1p(x));
FOR_FUNCTION(sin, LOOP_SIN, math_sin(x));
FOR_FUNCTION(cos, LOOP_COS, math_cos(x));
FOR_FUNCTION(tanh, LOOP_TANH, math_tanh(x));
FOR_FUNCTION(erf, LOOP_ERF, math_erf(x));
FOR_FUNCTION(sigmoid, LOOP_SIGMOID, 1 / (1 + math_exp(-x)));
TABLE(sqrt, .of_family = LOOP_SQRT);
TABLE(rsqrt, .of_family = LOOP_RSQRT);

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

/* ReLU gives +0 for -0. Clang 14 for AArch64 would do so even if the comparison kept the sign. */
FOR_REALS(relu, 1, x <= 0 ? 0 : x);
FOR_FLOATS(threshold_backward, 2, y <= 0 ? 0 : x);

TABLE(binary_cross_entropy, .of_family = LOOP_BINARY_CROSS_ENTROPY);

DEFINE_MAP_LOOP(extern, additive_mask_float32, float, 1, x != 0 ? 0 : -INFINITY)
DEFINE_MAP_LOOP(extern, moving_average_float64, double, 3, y == 0 ? z : x * y + z)

static bool is_in_family(const elementwise_loops *loops, hp_dtype dtype) {
    return loops->of_family && (dtype == HP_FLOAT32 || dtype == HP_FLOAT64);
}

bool elementwise_has_loop(const elementwise_loops *loops, hp_dtype dtype) {
    return is_in_family(loops, dtype) || loops->by_dtype[dtype];
}

map_loop *elementwise_loop(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype) {
    return is_in_family(loops, dtype) ? kernels_for(c, dtype)->loops[loops->of_family]
                                      : loops->by_dtype[dtype];
}
