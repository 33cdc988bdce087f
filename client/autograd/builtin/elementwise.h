/* What the elementwise ops share: broadcasting, type promotion and running their loops. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

typedef enum result_rule {
    RESULT_PROMOTED,
    RESULT_FLOATING, /* integers give float32 */
    RESULT_REAL,     /* complex numbers give float32 */
    RESULT_BOOL
} result_rule;

/* The `family` of an elementwise op. The op refuses a dtype that it has no loop for. */
typedef struct elementwise {
    map_loop *loops[HP_BOOL + 1]; /* by widened dtype */
    result_rule result;
    bool refuses_bool;
    int conditions; /* leading inputs that are bool, and take no part in promotion */
} elementwise;

/* The `infer` and the `kernel` of every elementwise op. */
bool elementwise_infer(hp_ctx *c, op_call *call);
bool elementwise_kernel(hp_ctx *c, const op_call *call);

#define ELEMENTWISE(...)                                                                 \
    .infer = elementwise_infer, .kernel = elementwise_kernel, .shard = rule_elementwise, \
    .family = &(const elementwise) {                                                     \
        __VA_ARGS__                                                                      \
    }

/* Defines a map_loop that computes `expression` from the elements x, y and z. */
#define DEFINE_LOOP(name, type, inputs_used, expression)                    \
    static void name(int64_t count, void *out, const void *const *inputs) { \
        const type *xs = inputs[0];                                         \
        const type *ys = inputs[(inputs_used) > 1 ? 1 : 0];                 \
        const type *zs = inputs[(inputs_used) > 2 ? 2 : 0];                 \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {           \
            __attribute__((unused)) type x = xs[i];                         \
            __attribute__((unused)) type y = ys[i];                         \
            __attribute__((unused)) type z = zs[i];                         \
            ((type *)out)[i] = (type)(expression);                          \
        }                                                                   \
    }

/* Each DEFINE_..._LOOPS has a ..._LOOPS that lists them in an `elementwise`. */
#define DEFINE_FLOAT_LOOPS(name, inputs_used, expression)       \
    DEFINE_LOOP(name##_float32, float, inputs_used, expression) \
    DEFINE_LOOP(name##_float64, double, inputs_used, expression)
#define FLOAT_LOOPS(name) .loops[HP_FLOAT32] = name##_float32, .loops[HP_FLOAT64] = name##_float64

/* Integers are computed unsigned, where overflow wraps as it does in PyTorch. */
#define DEFINE_RING_LOOPS(name, inputs_used, expression)              \
    DEFINE_FLOAT_LOOPS(name, inputs_used, expression)                 \
    DEFINE_LOOP(name##_complex64, complex64, inputs_used, expression) \
    DEFINE_LOOP(name##_int64, uint64_t, inputs_used, expression)
#define RING_LOOPS(name) \
    FLOAT_LOOPS(name), .loops[HP_COMPLEX64] = name##_complex64, .loops[HP_INT64] = name##_int64

#define DEFINE_REAL_LOOPS(name, inputs_used, expression) \
    DEFINE_FLOAT_LOOPS(name, inputs_used, expression)    \
    DEFINE_LOOP(name##_int64, int64_t, inputs_used, expression)
#define REAL_LOOPS(name) FLOAT_LOOPS(name), .loops[HP_INT64] = name##_int64
