/* Arithmetic: neg, sub, mul, div and pow. Addition is among the built-in ops of autograd, which
 * needs it. A complex gradient is the conjugate one, as in PyTorch. */

#include "autograd/builtin/elementwise.h"

static void neg_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = hp_neg(c, g->grads[0]);
}

OP_DEFINE(neg, ELEMENTWISE(.loops = &neg_loops, .refuses_bool = true), .backward = neg_backward,
          .linear = {OP_INPUT(0)},
          OP_SAMPLES({"2x3", "-a"}, {"int9:4", "-a"}, {"complex:3", "-a"}));
OP_EXPORT_UNARY(neg)

static void sub_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = g->grads[0];
    if (g->needed[1])
        g->results[1] = hp_neg(c, g->grads[0]);
}

OP_DEFINE(sub, ELEMENTWISE(.loops = &sub_loops, .refuses_bool = true), .backward = sub_backward,
          .linear = {OP_INPUT(0) | OP_INPUT(1)},
          OP_SAMPLES({"2x1x3 4x1", "a - b"}, {"int9:4 int9:()", "a - b"},
                     {"3 complex:2x3", "a - b"}));
OP_EXPORT_BINARY(sub)

static hp_tensor conjugate_input(hp_ctx *c, const op_gradients *g, int input) {
    return g->input_specs[input].dtype == HP_COMPLEX64 ? hp_conj(c, g->inputs[input])
                                                       : g->inputs[input];
}

static void mul_backward(hp_ctx *c, op_gradients *g) {
    if (g->needed[0])
        g->results[0] = hp_mul(c, g->grads[0], conjugate_input(c, g, 1));
    if (g->needed[1])
        g->results[1] = hp_mul(c, g->grads[0], conjugate_input(c, g, 0));
}

OP_DEFINE(mul, ELEMENTWISE(.loops = &mul_loops), .backward = mul_backward,
          .linear = {OP_INPUT(0), OP_INPUT(1)}, .saves = {OP_INPUT(1), OP_INPUT(0)},
          OP_SAMPLES({"2x3 2x3", "a * b"}, {"2x1x3 4x1", "a * b"}, {"0x3 ()", "a * b"},
                     {"int9:4 int9:2x4", "a * b"}, {"bool:5 5", "a * b"},
                     {"complex:2x3 complex:3", "a * b"}, {"complex:3 3", "a * b"}));
OP_EXPORT_BINARY(mul)

static void div_backward(hp_ctx *c, op_gradients *g) {
    hp_tensor divisor = conjugate_input(c, g, 1);
    g->results[0] = hp_div(c, g->grads[0], divisor);
    if (g->needed[1])
        g->results[1] =
            hp_neg(c, hp_mul(c, g->results[0], hp_div(c, conjugate_input(c, g, 0), divisor)));
}

OP_DEFINE(div, ELEMENTWISE(.loops = &div_loops, .result = RESULT_FLOATING),
          .backward = div_backward, .linear = {OP_INPUT(0)},
          .saves = {OP_INPUT(1), OP_INPUT(0) | OP_INPUT(1)},
          OP_SAMPLES({"2x3 positive:3", "a / b"}, {"int9:6 int3:6", "a / b"},
                     {"complex:2x3 complex:3", "a / b"}));
OP_EXPORT_BINARY(div)

/* x^0 is constant in x, and 0^y in y. Replacing the base with 1 at those points keeps NaN out of
 * derivatives of every order. */
static void pow_backward(hp_ctx *c, op_gradients *g) {
    hp_tensor base = g->inputs[0];
    bool is_unsigned = g->input_specs[1].dtype == HP_UINT8 || g->input_specs[1].dtype == HP_BOOL;
    hp_tensor exponent = is_unsigned ? hp_cast(c, g->inputs[1], HP_INT64) : g->inputs[1];
    hp_tensor zero = hp_integer(c, 0);
    hp_tensor one = hp_integer(c, 1);
    if (g->needed[0]) {
        hp_tensor safe_base = hp_where(
            c, hp_logical_and(c, hp_eq(c, exponent, zero), hp_eq(c, base, zero)), one, base);
        hp_tensor slope = hp_mul(c, exponent, hp_pow(c, safe_base, hp_sub(c, exponent, one)));
        g->results[0] = hp_mul(c, g->grads[0], slope);
    }
    if (g->needed[1]) {
        hp_tensor is_flat = hp_logical_and(c, hp_eq(c, base, zero), hp_ge(c, exponent, zero));
        hp_tensor safe_base =
            hp_where(c, is_flat, one, hp_cast(c, base, dtype_widened(g->output_specs[0].dtype)));
        g->results[1] = hp_mul(c, g->grads[0], hp_mul(c, g->outputs[0], hp_log(c, safe_base)));
    }
}

OP_DEFINE(pow, ELEMENTWISE(.loops = &pow_loops, .refuses_bool = true), .backward = pow_backward,
          .saves = {OP_INPUT(0) | OP_INPUT(1), OP_INPUT(0) | OP_INPUT(1) | OP_OUTPUT(0)},
          OP_SAMPLES({"positive:2x3 3", "a ** b"}, {"7 int4:7", "a ** b"},
                     {"int3:7 positive:7", "a ** b"}, {"int5:6 int4:6", "a ** b"}));
OP_EXPORT_BINARY(pow)
