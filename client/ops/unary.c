/* The elementary functions. */
#include <tgmath.h>

#include "autograd/builtin/builtin.h"
#include "autograd/builtin/elementwise.h"

/* `gradient` is an expression in `grad`, and in x or y, whichever of input and output is `saved`.
 */
#define DEFINE_FUNCTION(name, expression, domain, saved, gradient)                     \
    DEFINE_FLOAT_LOOPS(name, 1, expression)                                            \
    static void name##_backward(hp_ctx *c, op_gradients *g) {                          \
        __attribute__((unused)) hp_tensor x = g->inputs[0];                            \
        __attribute__((unused)) hp_tensor y = g->outputs[0];                           \
        hp_tensor grad = g->grads[0];                                                  \
        g->results[0] = (gradient);                                                    \
    }                                                                                  \
    OP_DEFINE(name, ELEMENTWISE(FLOAT_LOOPS(name), .result = RESULT_FLOATING),         \
              .backward = name##_backward, .saves = {saved},                           \
              OP_SAMPLES({domain "2x5", "a." #name "()"}, {"int3:4", "a." #name "()"}, \
                         {"0", "a." #name "()"}));                                     \
    OP_EXPORT_UNARY(name)

static hp_tensor times(hp_ctx *c, double factor, hp_tensor x) {
    return hp_mul(c, x, hp_number(c, factor));
}

static hp_tensor one_plus(hp_ctx *c, hp_tensor x) {
    return hp_add(c, x, hp_integer(c, 1));
}

static hp_tensor one_minus(hp_ctx *c, hp_tensor x) {
    return hp_sub(c, hp_integer(c, 1), x);
}

#define USES_X OP_INPUT(0)
#define USES_Y OP_OUTPUT(0)

DEFINE_FUNCTION(exp, exp(x), "", USES_Y, hp_mul(c, grad, y))
DEFINE_FUNCTION(expm1, expm1(x), "", USES_Y, hp_mul(c, grad, one_plus(c, y)))
DEFINE_FUNCTION(log, log(x), "positive:", USES_X, hp_div(c, grad, x))
DEFINE_FUNCTION(log1p, log1p(x), "unit:", USES_X, hp_div(c, grad, one_plus(c, x)))
DEFINE_FUNCTION(sqrt, sqrt(x), "positive:", USES_Y, hp_div(c, grad, times(c, 2, y)))
DEFINE_FUNCTION(rsqrt, 1 / sqrt(x), "positive:", USES_Y,
                hp_mul(c, times(c, -0.5, grad), hp_mul(c, y, hp_mul(c, y, y))))
DEFINE_FUNCTION(sin, sin(x), "", USES_X, hp_mul(c, grad, hp_cos(c, x)))
DEFINE_FUNCTION(cos, cos(x), "", USES_X, hp_mul(c, grad, hp_neg(c, hp_sin(c, x))))
DEFINE_FUNCTION(tanh, tanh(x), "", USES_Y, hp_mul(c, grad, one_minus(c, hp_mul(c, y, y))))
DEFINE_FUNCTION(erf, erf(x), "", USES_X,
                hp_mul(c, times(c, M_2_SQRTPI, grad), hp_exp(c, hp_neg(c, hp_mul(c, x, x)))))
DEFINE_FUNCTION(sigmoid, 1 / (1 + exp(-x)), "wide:", USES_Y,
                hp_mul(c, grad, hp_mul(c, y, one_minus(c, y))))

static void flat_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = builtin_full(c, 0, &g->input_specs[0]);
}

/* A function that is constant between its jumps. */
#define DEFINE_STEPS(name, of_floats, of_integers)                                 \
    DEFINE_FLOAT_LOOPS(name, 1, of_floats)                                         \
    DEFINE_LOOP(name##_int64, int64_t, 1, of_integers)                             \
    OP_DEFINE(name, ELEMENTWISE(REAL_LOOPS(name)), .backward = flat_backward,      \
              OP_SAMPLES({"wide:9", "a." #name "()"}, {"ties:9", "a." #name "()"}, \
                         {"int3:4", "a." #name "()"}));                            \
    OP_EXPORT_UNARY(name)

DEFINE_STEPS(sign, (x > 0) - (x < 0), (x > 0) - (x < 0))
DEFINE_STEPS(floor, floor(x), x)
DEFINE_STEPS(ceil, ceil(x), x)
DEFINE_STEPS(round, nearbyint(x), x)
