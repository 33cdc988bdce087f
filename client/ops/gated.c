/* SiLU, and GELU in its tanh approximation. Both are x times the sigmoid of a polynomial in x. */
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"
#include "kernels/family.h"

#define GELU_LINEAR 1.5957691216057308 /* 2 * sqrt(2 / pi) */

static const gate_form GELU = {.linear = GELU_LINEAR, .cubic = GELU_LINEAR * 0.044715};
static const gate_form SILU = {.linear = 1, .cubic = 0};

/* Backward also takes the gradient. */
static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    const kernel_family *kernels = kernels_for(c, out->dtype);
    bool is_backward = call->input_count > 1;
    gated_arguments arguments = {.x = tensor_host_data(c, call->inputs[0]),
                                 .grad = is_backward ? tensor_host_data(c, call->inputs[1]) : NULL,
                                 .out = tensor_host_data(c, out),
                                 .form = *(const gate_form *)call->attributes};
    pool_for(c, is_backward ? kernels->gated_backward : kernels->gated, &arguments,
             tensor_count(out), POOL_GRAIN);
    return true;
}

#define GATED                                                                            \
    sizeof(gate_form), .shard = rule_elementwise, .infer = op_infer_like_floating_input, \
                       .kernel = kernel, .dense = OP_ALL

OP_DEFINE_UNLISTED(gated_backward, GATED);

static void backward(hp_ctx *c, op_gradients *g) {
    g->results[0] =
        op_apply(c, &gated_backward_op, g->attributes, HP_TENSORS(g->inputs[0], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const gate_form *form = attributes;
    hp_tensor x = inputs[0];
    hp_tensor slope = hp_add(c, hp_mul(c, hp_mul(c, x, hp_number(c, form->cubic)), x),
                             hp_number(c, form->linear));
    return hp_mul(c, x, hp_sigmoid(c, hp_mul(c, x, slope)));
}

OP_DEFINE(gelu_tanh, GATED, .unfused = unfused, .backward = backward, .saves = {OP_INPUT(0)},
          OP_SAMPLES({"3x13", "F.gelu(a, approximate='tanh')", &GELU},
                     {"wide:21", "F.gelu(a, approximate='tanh')", &GELU},
                     {"0x2", "F.gelu(a, approximate='tanh')", &GELU}));

OP_DEFINE(silu, GATED, .unfused = unfused, .backward = backward, .saves = {OP_INPUT(0)},
          OP_SAMPLES({"2x5", "F.silu(a)", &SILU}, {"wide:9", "F.silu(a)", &SILU}));

hp_tensor hp_gelu_tanh(hp_ctx *c, hp_tensor x) {
    return op_apply(c, &gelu_tanh_op, &GELU, &x, 1);
}

hp_tensor hp_silu(hp_ctx *c, hp_tensor x) {
    return op_apply(c, &silu_op, &SILU, &x, 1);
}
