/* conj, real, imag and abs: the parts of a complex number, and the absolute value. */

#include "autograd/builtin/elementwise.h"

static void conj_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = hp_conj(c, g->grads[0]);
}

OP_DEFINE(conj, ELEMENTWISE(.loops = &conj_loops), .backward = conj_backward,
          OP_SAMPLES({"complex:2x3", "a.conj().resolve_conj()"}));

hp_tensor hp_conj(hp_ctx *c, hp_tensor x) {
    tensor *found = tensor_of(c, x);
    return found && found->dtype != HP_COMPLEX64 ? tensor_new_handle(c, found)
                                                 : op_apply(c, &conj_op, NULL, &x, 1);
}

static hp_tensor real_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    return hp_tensor_dtype(c, inputs[0]) == HP_COMPLEX64 ? hp_cast(c, inputs[0], HP_FLOAT32)
                                                         : inputs[0];
}

OP_DEFINE(real, .compose = real_formula, OP_SAMPLES({"complex:2x3", "a.real"}, {"3", "a.real"}));
OP_EXPORT_UNARY(real)

static void imag_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] =
        hp_mul(c, g->grads[0], hp_tensor_from(c, (const float[]){0, 1}, HP_COMPLEX64, NULL, 0));
}

OP_DEFINE(imag, ELEMENTWISE(.loops = &imag_loops, .result = RESULT_REAL), .backward = imag_backward,
          OP_SAMPLES({"complex:2x3", "a.imag"}));
OP_EXPORT_UNARY(imag)

static void abs_backward(hp_ctx *c, op_gradients *g) {
    hp_tensor x = g->inputs[0];
    hp_tensor size = g->input_specs[0].dtype == HP_COMPLEX64 ? hp_abs(c, x) : NULL;
    hp_tensor direction =
        size ? hp_div(c, x, hp_where(c, hp_eq(c, size, hp_integer(c, 0)), hp_integer(c, 1), size))
             : hp_sign(c, x);
    g->results[0] = hp_mul(c, g->grads[0], direction);
}

OP_DEFINE(abs, ELEMENTWISE(.loops = &abs_loops, .result = RESULT_REAL), .backward = abs_backward,
          .saves = {OP_INPUT(0)},
          OP_SAMPLES({"2x3", "a.abs()"}, {"int9:3", "a.abs()"}, {"complex:5", "a.abs()"}));
OP_EXPORT_UNARY(abs)
