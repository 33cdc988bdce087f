/* Activations, other than those in gated.c. */
#include <math.h>

#include "autograd/builtin/elementwise.h"

DEFINE_REAL_LOOPS(relu, 1, x < 0 ? 0 : x)
DEFINE_FLOAT_LOOPS(relu_gate, 2, y <= 0 ? 0 : x)

extern const op relu_gate_op;

/* Lets x through where y is positive: ReLU's gradient in one pass, and its own. */
static void relu_gate_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = op_apply(c, &relu_gate_op, NULL, HP_TENSORS(g->grads[0], g->inputs[1]));
}

OP_DEFINE(relu_gate, ELEMENTWISE(FLOAT_LOOPS(relu_gate)), .backward = relu_gate_backward,
          .saves = {OP_INPUT(1), OP_INPUT(1)}, OP_SAMPLES({"9 fixed:9", "a * (b > 0)"}));

static void relu_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = op_apply(c, &relu_gate_op, NULL, HP_TENSORS(g->grads[0], g->outputs[0]));
}

OP_DEFINE(relu, ELEMENTWISE(REAL_LOOPS(relu)), .backward = relu_backward, .saves = {OP_OUTPUT(0)},
          OP_SAMPLES({"2x5", "a.relu()"}, {"ties:9", "a.relu()"}));
OP_EXPORT_UNARY(relu)

static hp_tensor leaky_relu_formula(hp_ctx *c, const void *slope, const hp_tensor *inputs) {
    hp_tensor x = inputs[0];
    return hp_where(c, hp_gt(c, x, hp_integer(c, 0)), x,
                    hp_mul(c, x, hp_number(c, *(const double *)slope)));
}

OP_DEFINE(leaky_relu, .compose = leaky_relu_formula,
          OP_SAMPLES({"2x5", "F.leaky_relu(a, 0.2)", &(double){0.2}},
                     {"ties:9", "F.leaky_relu(a, 0.2)", &(double){0.2}}));

hp_tensor hp_leaky_relu(hp_ctx *c, hp_tensor x, double slope) {
    return op_apply(c, &leaky_relu_op, &slope, &x, 1);
}

/* x itself above `threshold`. The other branch is given 0 there, so that it cannot overflow. */
static hp_tensor linear_above(hp_ctx *c, hp_tensor x, int64_t threshold,
                              hp_tensor (*below)(hp_ctx *, hp_tensor)) {

    hp_tensor is_linear = hp_gt(c, x, hp_integer(c, threshold));
    return hp_where(c, is_linear, x, below(c, hp_where(c, is_linear, hp_integer(c, 0), x)));
}

static hp_tensor elu_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    return linear_above(c, inputs[0], 0, hp_expm1);
}

OP_DEFINE(elu, .compose = elu_formula, .widens = true,
          OP_SAMPLES({"2x5", "F.elu(a)"}, {"wide:9", "F.elu(a)"}));
OP_EXPORT_UNARY(elu)

static hp_tensor log_one_plus_exp(hp_ctx *c, hp_tensor x) {
    return hp_log1p(c, hp_exp(c, x));
}

static hp_tensor softplus_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    enum { LINEAR_ABOVE = 20 }; /* as in PyTorch */
    (void)attributes;
    return linear_above(c, inputs[0], LINEAR_ABOVE, log_one_plus_exp);
}

OP_DEFINE(softplus, .compose = softplus_formula, .widens = true,
          OP_SAMPLES({"2x5", "F.softplus(a)"}, {"wide:29", "F.softplus(a)"}));
OP_EXPORT_UNARY(softplus)

static hp_tensor gelu_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    hp_tensor gate =
        hp_add(c, hp_erf(c, hp_mul(c, inputs[0], hp_number(c, M_SQRT1_2))), hp_integer(c, 1));
    return hp_mul(c, hp_mul(c, inputs[0], hp_number(c, 0.5)), gate);
}

OP_DEFINE(gelu, .compose = gelu_formula, .widens = true, OP_SAMPLES({"2x5", "F.gelu(a)"}));
OP_EXPORT_UNARY(gelu)
