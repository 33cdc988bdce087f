/* Activations: ReLU and its relatives, softplus, GELU and SiLU. */
#include <math.h>

#include "autograd/builtin/elementwise.h"
#include "kernels/nn/activation.h"

extern const op relu_gate_op;

/* relu_gate is PyTorch's threshold_backward: it gives its first input where the second is positive.
 * That is ReLU's gradient in one pass, and its own. */
static void relu_gate_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = op_apply(c, &relu_gate_op, NULL, HP_TENSORS(g->grads[0], g->inputs[1]));
}

OP_DEFINE(relu_gate, ELEMENTWISE(.loops = &threshold_backward_loops),
          .backward = relu_gate_backward, .saves = {OP_INPUT(1), OP_INPUT(1)},
          OP_SAMPLES({"9 fixed:9", "a * (b > 0)"}));

static void relu_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = op_apply(c, &relu_gate_op, NULL, HP_TENSORS(g->grads[0], g->outputs[0]));
}

OP_DEFINE(relu, ELEMENTWISE(.loops = &relu_loops), .backward = relu_backward,
          .saves = {OP_OUTPUT(0)}, OP_SAMPLES({"2x5", "a.relu()"}, {"ties:9", "a.relu()"}));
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

/* Gives x above `threshold`, and below(x) elsewhere. `below` is given 0 in place of a large x, so
 * that it cannot overflow. */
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
    hp_tensor twice_cdf =
        hp_add(c, hp_erf(c, hp_mul(c, inputs[0], hp_number(c, M_SQRT1_2))), hp_integer(c, 1));
    return hp_mul(c, hp_mul(c, inputs[0], hp_number(c, 0.5)), twice_cdf);
}

OP_DEFINE(gelu, .compose = gelu_formula, .widens = true, OP_SAMPLES({"2x5", "F.gelu(a)"}));
OP_EXPORT_UNARY(gelu)

/* ---- SiLU, and GELU's tanh approximation: x times the sigmoid of a polynomial in x ---- */

#define GELU_LINEAR 1.5957691216057308 /* 2 * sqrt(2 / pi) */

static const activation_form GELU = {.linear = GELU_LINEAR, .cubic = GELU_LINEAR * 0.044715};
static const activation_form SILU = {.linear = 1, .cubic = 0};

/* The kernel of both directions. Backward has the result's gradient as a second input. The op
 * does not ask for dense operands, as that would widen whole tensors of 16-bit floats. */
static bool fused_kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    tensor *x = tensor_dense(c, call->inputs[0], out->dtype);
    tensor *grad = x && call->input_count > 1 ? tensor_dense(c, call->inputs[1], out->dtype) : NULL;
    bool has_operands = x && (grad || call->input_count == 1);
    if (has_operands) {
        activation_arguments arguments = {.x = tensor_data(x),
                                          .grad = tensor_data_or_null(grad),
                                          .out = tensor_data(out),
                                          .form = *(const activation_form *)call->attributes};
        kernel_activation(c, out->dtype, &arguments, tensor_count(out));
    }
    object_release(c, grad);
    object_release(c, x);
    return has_operands;
}

#define FUSED_ACTIVATION                                                   \
    .attributes_size = sizeof(activation_form), .shard = rule_elementwise, \
    .infer = op_infer_like_floating_input, .kernel = fused_kernel,         \
    .runs_on_gpu = op_gpu_has_dtypes

OP_DEFINE_UNLISTED(activation_backward, FUSED_ACTIVATION);

static void fused_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] =
        op_apply(c, &activation_backward_op, g->attributes, HP_TENSORS(g->inputs[0], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const activation_form *form = attributes;
    hp_tensor x = inputs[0];
    hp_tensor slope = hp_add(c, hp_mul(c, hp_mul(c, x, hp_number(c, form->cubic)), x),
                             hp_number(c, form->linear));
    return hp_mul(c, x, hp_sigmoid(c, hp_mul(c, x, slope)));
}

OP_DEFINE(gelu_tanh, FUSED_ACTIVATION, .unfused = unfused, .backward = fused_backward,
          .saves = {OP_INPUT(0)},
          OP_SAMPLES({"3x13", "F.gelu(a, approximate='tanh')", &GELU},
                     {"wide:21", "F.gelu(a, approximate='tanh')", &GELU},
                     {"0x2", "F.gelu(a, approximate='tanh')", &GELU}));

OP_DEFINE(silu, FUSED_ACTIVATION, .unfused = unfused, .backward = fused_backward,
          .saves = {OP_INPUT(0)},
          OP_SAMPLES({"2x5", "F.silu(a)", &SILU}, {"wide:9", "F.silu(a)", &SILU}));

hp_tensor hp_gelu_tanh(hp_ctx *c, hp_tensor x) {
    return op_apply(c, &gelu_tanh_op, &GELU, &x, 1);
}

hp_tensor hp_silu(hp_ctx *c, hp_tensor x) {
    return op_apply(c, &silu_op, &SILU, &x, 1);
}

/* ---- SwiGLU and GeGLU: an activation of `gate` times `up`. Backward keeps only those two. ---- */

enum { GATE, UP, GIVEN_GRAD }; /* the last only in the fused backward */

static bool glu_infer(hp_ctx *c, op_call *call) {
    bool is_backward = call->input_count > GIVEN_GRAD;
    return op_infer_like_floating_input(c, call) &&
           (!is_backward || op_infer_like_floating_input(c, call));
}

static bool glu_kernel(hp_ctx *c, const op_call *call) {
    bool is_backward = call->input_count > GIVEN_GRAD;
    activation_arguments arguments = {
        .x = tensor_data(call->inputs[GATE]),
        .grad = is_backward ? tensor_data(call->inputs[GIVEN_GRAD]) : NULL,
        .out = tensor_data(call->outputs[0]),
        .factor = tensor_data(call->inputs[UP]),
        .factor_grad = is_backward ? tensor_data(call->outputs[UP]) : NULL,
        .form = *(const activation_form *)call->attributes,
    };
    kernel_activation(c, call->outputs[0]->dtype, &arguments, tensor_count(call->outputs[0]));
    return true;
}

#define FUSED_GLU                                                      \
    sizeof(activation_form), .infer = glu_infer, .kernel = glu_kernel, \
                             .runs_on_gpu = op_gpu_has_dtypes, .dense = OP_ALL

OP_DEFINE_UNLISTED(fused_glu_backward, FUSED_GLU);

static void glu_backward(hp_ctx *c, op_gradients *g) {
    op_run(c, &fused_glu_backward_op, g->attributes,
           HP_TENSORS(g->inputs[GATE], g->inputs[UP], g->grads[0]), g->results, UP + 1);
}

static hp_tensor glu_unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const activation_form *form = attributes;
    return hp_mul(c, (form->cubic == 0 ? hp_silu : hp_gelu_tanh)(c, inputs[GATE]), inputs[UP]);
}

#define BOTH (OP_INPUT(GATE) | OP_INPUT(UP))

OP_DEFINE_UNLISTED(fused_glu, FUSED_GLU, .backward = glu_backward, .unfused = glu_unfused,
                   .saves = {BOTH, BOTH});

/* The fused op is for plain tensors of one shape, whose dtype needs no rounding in between. */
static hp_tensor glu_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    spec gate = op_spec_of(c, inputs[GATE]);
    spec up = op_spec_of(c, inputs[UP]);
    bool fuses = op_is_plain_tensor(c, inputs[GATE]) && op_is_plain_tensor(c, inputs[UP]) &&
                 (gate.dtype == HP_FLOAT32 || gate.dtype == HP_FLOAT64) && gate.dtype == up.dtype &&
                 shape_equal(&gate.shape, &up.shape);
    return fuses ? op_apply(c, &fused_glu_op, attributes, inputs, UP + 1)
                 : glu_unfused(c, attributes, inputs);
}

OP_DEFINE(swiglu, .compose = glu_formula,
          OP_SAMPLES({"3x7 3x7", "F.silu(a) * b", &SILU}, {"wide:2x3 3", "F.silu(a) * b", &SILU}));
OP_DEFINE_UNLISTED(geglu, .compose = glu_formula);

hp_tensor hp_swiglu(hp_ctx *c, hp_tensor gate, hp_tensor up) {
    return op_apply(c, &swiglu_op, &SILU, HP_TENSORS(gate, up));
}

hp_tensor hp_geglu(hp_ctx *c, hp_tensor gate, hp_tensor up) {
    return op_apply(c, &geglu_op, &GELU, HP_TENSORS(gate, up));
}
