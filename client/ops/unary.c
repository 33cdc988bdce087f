/* Functions of one number: exp, log, sqrt and the other elementary ones, the sign, and rounding. */
#include <math.h>

#include "autograd/builtin/elementwise.h"
#include "autograd/builtin/full.h"

/* Defines an elementary function. `domain` is a prefix for its samples' inputs. `gradient` is an
 * expression in `grad`, and in the input x or the output y, whichever is `saved`. */
#define DEFINE_FUNCTION(name, domain, saved, gradient)                                 \
    static void name##_backward(hp_ctx *c, op_gradients *g) {                          \
        __attribute__((unused)) hp_tensor x = g->inputs[0];                            \
        __attribute__((unused)) hp_tensor y = g->outputs[0];                           \
        hp_tensor grad = g->grads[0];                                                  \
        g->results[0] = (gradient);                                                    \
    }                                                                                  \
    OP_DEFINE(name, ELEMENTWISE(.loops = &name##_loops, .result = RESULT_FLOATING),    \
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

DEFINE_FUNCTION(exp, "", USES_Y, hp_mul(c, grad, y))
DEFINE_FUNCTION(expm1, "", USES_Y, hp_mul(c, grad, one_plus(c, y)))
DEFINE_FUNCTION(log, "positive:", USES_X, hp_div(c, grad, x))
DEFINE_FUNCTION(log1p, "unit:", USES_X, hp_div(c, grad, one_plus(c, x)))
DEFINE_FUNCTION(sqrt, "positive:", USES_Y, hp_div(c, grad, times(c, 2, y)))
DEFINE_FUNCTION(rsqrt, "positive:", USES_Y,
                hp_mul(c, times(c, -0.5, grad), hp_mul(c, y, hp_mul(c, y, y))))
DEFINE_FUNCTION(sin, "", USES_X, hp_mul(c, grad, hp_cos(c, x)))
DEFINE_FUNCTION(cos, "", USES_X, hp_mul(c, grad, hp_neg(c, hp_sin(c, x))))
DEFINE_FUNCTION(tanh, "", USES_Y, hp_mul(c, grad, one_minus(c, hp_mul(c, y, y))))
DEFINE_FUNCTION(erf, "", USES_X,
                hp_mul(c, times(c, M_2_SQRTPI, grad), hp_exp(c, hp_neg(c, hp_mul(c, x, x)))))
DEFINE_FUNCTION(sigmoid, "wide:", USES_Y, hp_mul(c, grad, hp_mul(c, y, one_minus(c, y))))

static void flat_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = builtin_full(c, 0, &g->input_specs[0]);
}

/* Defines a step function, whose gradient is zero. */
#define DEFINE_STEPS(name)                                                          \
    OP_DEFINE(name, ELEMENTWISE(.loops = &name##_loops), .backward = flat_backward, \
              OP_SAMPLES({"wide:9", "a." #name "()"}, {"ties:9", "a." #name "()"},  \
                         {"int3:4", "a." #name "()"}));                             \
    OP_EXPORT_UNARY(name)

DEFINE_STEPS(sign)
DEFINE_STEPS(floor)
DEFINE_STEPS(ceil)
DEFINE_STEPS(round)
