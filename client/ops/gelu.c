/* GELU in its tanh approximation. */
#include "autograd/op.h"
#include "autograd/rule.h"
#include "kernels/family.h"

static bool forward_kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    activation_arguments arguments = {.x = tensor_data(call->inputs[0]), .out = tensor_data(out)};
    pool_for(c, kernels_for(c, out->dtype)->gelu, &arguments, tensor_count(out), POOL_GRAIN);
    return true;
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    activation_arguments arguments = {tensor_data(call->inputs[0]), tensor_data(call->inputs[1]),
                                      tensor_data(out)};
    pool_for(c, kernels_for(c, out->dtype)->gelu_backward, &arguments, tensor_count(out),
             POOL_GRAIN);
    return true;
}

/* Takes x and the gradient. */
OP_DEFINE_FUSED(gelu_tanh_backward, .shard = rule_elementwise,
                .infer = op_infer_like_floating_input, .kernel = backward_kernel, .dense = OP_ALL);

static void backward(hp_ctx *c, op_gradients *g) {
    g->results[0] =
        op_apply(c, &gelu_tanh_backward_op, NULL, HP_TENSORS(g->inputs[0], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    hp_tensor x = inputs[0];
    hp_tensor slope = hp_add(c, hp_mul(c, hp_mul(c, x, x), hp_number(c, GELU_LINEAR * GELU_CUBIC)),
                             hp_number(c, GELU_LINEAR));
    return hp_mul(c, x, hp_sigmoid(c, hp_mul(c, x, slope)));
}

OP_DEFINE(gelu_tanh, .shard = rule_elementwise, .unfused = unfused,
          .infer = op_infer_like_floating_input, .kernel = forward_kernel, .dense = OP_ALL,
          .backward = backward, .saves = {OP_INPUT(0)},
          OP_SAMPLES({"3x13", "F.gelu(a, approximate='tanh')"},
                     {"wide:21", "F.gelu(a, approximate='tanh')"},
                     {"0x2", "F.gelu(a, approximate='tanh')"}));

OP_EXPORT_UNARY(gelu_tanh)
