/* The elementwise ops of math/elementwise.c, but for the elementary functions on floats. The op and
 * the dtypes are arguments, so that a run compiles a few kernels and not hundreds. All threads take
 * the same branches, which costs little beside the wait for memory. */
#include "kernels/gpu/map_operands.cl"
#include "kernels/gpu/quad.cl"
#include "kernels/math/integer_power.h"

/* The cases whose expression serves floats and integers. */
#define CASES_ON_REALS            \
    case MAP_SIGN:                \
        return (x > 0) - (x < 0); \
    case MAP_EQ:                  \
        return x == y;            \
    case MAP_NE:                  \
        return x != y;            \
    case MAP_LT:                  \
        return x < y;             \
    case MAP_LE:                  \
        return x <= y;            \
    case MAP_GT:                  \
        return x > y;             \
    case MAP_GE:                  \
        return x >= y;            \
    case MAP_AND:                 \
        return x != 0 && y != 0;  \
    case MAP_OR:                  \
        return x != 0 || y != 0;  \
    case MAP_NOT:                 \
        return x == 0;            \
    case MAP_WHERE:               \
        return x != 0 ? y : z;    \
    case MAP_RELU:                \
        return x <= 0 ? 0 : x

/* A copy, or one of the four operations. */
DEVICE float apply_arithmetic(int op, float x, float y) {
    switch (op) {
    case MAP_ADD:
        return x + y;
    case MAP_SUB:
        return x - y;
    case MAP_MUL:
        return x * y;
    case MAP_DIV:
        return x / y;
    default:
        return x;
    }
}

DEVICE float apply_to_floats(int op, float x, float y, float z) {
    switch (op) {
        CASES_ON_REALS;
    case MAP_NEG:
        return -x;
    case MAP_ABS:
        return fabsf(x);
    case MAP_FLOOR:
        return floorf(x);
    case MAP_CEIL:
        return ceilf(x);
    case MAP_ROUND:
        return rintf(x);
    case MAP_MAXIMUM:
        return x < y || isnan(y) ? y : x;
    case MAP_MINIMUM:
        return x > y || isnan(y) ? y : x;
    case MAP_THRESHOLD_BACKWARD:
        return y <= 0 ? 0 : x;
    case MAP_ADDITIVE_MASK:
        return x != 0 ? 0 : -INFINITY;
    default:
        return apply_arithmetic(op, x, y);
    }
}

/* Arithmetic is unsigned, so that overflow wraps. */
DEVICE int64_t apply_to_integers(int op, int64_t x, int64_t y, int64_t z) {
    switch (op) {
        CASES_ON_REALS;
    case MAP_ADD:
        return (int64_t)((uint64_t)x + (uint64_t)y);
    case MAP_SUB:
        return (int64_t)((uint64_t)x - (uint64_t)y);
    case MAP_MUL:
        return (int64_t)((uint64_t)x * (uint64_t)y);
    case MAP_NEG:
        return (int64_t)(0 - (uint64_t)x);
    case MAP_ABS:
        return x < 0 ? (int64_t)(0 - (uint64_t)x) : x;
    case MAP_POW:
        return integer_power(x, y);
    case MAP_MAXIMUM:
        return max_i64(x, y);
    case MAP_MINIMUM:
        return min_i64(x, y);
    default: /* a copy, or rounding */
        return x;
    }
}

/* Computes in float32, from and to any dtype. */
KERNEL(MAP_THREADS) map_floats(MAP_PARAMETERS) {
    BIND_MAP_OPERANDS;
    int64_t at[MAP_OPERANDS];
    if (!locate(&plan, at))
        return;
    float result = apply_to_floats(plan.op, load_float(x, &plan.operands[X], at[X]),
                                   load_float(y, &plan.operands[Y], at[Y]),
                                   load_float(z, &plan.operands[Z], at[Z]));
    store_float(out, &plan.operands[OUT], at[OUT], result);
}

/* Computes in int64, from and to integers. It also copies the bits of any dtype. */
KERNEL(MAP_THREADS) map_integers(MAP_PARAMETERS) {
    BIND_MAP_OPERANDS;
    int64_t at[MAP_OPERANDS];
    if (!locate(&plan, at))
        return;
    int64_t result = apply_to_integers(plan.op, load_integer(x, &plan.operands[X], at[X]),
                                       load_integer(y, &plan.operands[Y], at[Y]),
                                       load_integer(z, &plan.operands[Z], at[Z]));
    store_integer(out, &plan.operands[OUT], at[OUT], result);
}

/* The integer that a double would hold of `x`. */
DEVICE uint64_t round_to_53_bits(uint64_t x) {
    int dropped = 32 - leading_zeros(x >> 53);
    if (dropped == 0)
        return x;
    uint64_t below_half = ((uint64_t)1 << (dropped - 1)) - 1;
    return (x + below_half + (x >> dropped & 1)) >> dropped << dropped;
}

/* Casts int64 to a 16-bit float, which rounds by way of a double and then of a float. */
KERNEL(MAP_THREADS) narrow_int64(MAP_PARAMETERS) {
    BIND(char, out);
    BIND(const int64_t, x);
    int64_t at[MAP_OPERANDS];
    if (!locate(&plan, at))
        return;
    int64_t value = x[at[X]];
    float magnitude = (float)round_to_53_bits(value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
    store_float(out, &plan.operands[OUT], at[OUT], value < 0 ? -magnitude : magnitude);
}

/* An input of map_quads has floats that are adjacent along the last dimension, or constant. */
DEVICE float4 load_input_quad(GLOBAL const char *data, const map_operand *operand, int64_t at) {
    if (operand->element != ELEMENT_NONE)
        return load_quad(data, operand->element, at);
    float value = float_from_bits((uint32_t)operand->value);
    return make_float4(value, value, value, value);
}

/* The maps that a training step spends its time in: casts between floats, fills and arithmetic. */
KERNEL(MAP_THREADS) map_quads(MAP_PARAMETERS) {
    BIND(char, out);
    BIND(const char, x);
    BIND(const char, y);
    int64_t at[MAP_OPERANDS];
    if (!locate(&plan, at))
        return;
    float4 a = load_input_quad(x, &plan.operands[X], at[X]);
    float4 b = load_input_quad(y, &plan.operands[Y], at[Y]);
    store_quad(out, plan.operands[OUT].element, at[OUT],
               make_float4(apply_arithmetic(plan.op, a.x, b.x), apply_arithmetic(plan.op, a.y, b.y),
                           apply_arithmetic(plan.op, a.z, b.z),
                           apply_arithmetic(plan.op, a.w, b.w)));
}
