/* softmax and log_softmax. The ops work on the last dimension, and the public functions transpose
 * to it. */
#include "kernels/nn/softmax.h"
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    int64_t width = out->shape.rank > 0 ? shape_from_end(&out->shape, 0) : 1;
    softmax_arguments arguments = {.x = tensor_data(call->inputs[0]),
                                   .out = tensor_data(out),
                                   .rows = tensor_count(out) / max_i64(width, 1),
                                   .width = width,
                                   .takes_log = *(const bool *)call->op->family};
    kernel_softmax(c, out->dtype, &arguments);
    return ctx_ok(c);
}

static void softmax_backward(hp_ctx *c, op_gradients *g) {
    hp_tensor weighted = hp_mul(c, g->grads[0], g->outputs[0]);
    g->results[0] =
        hp_sub(c, weighted, hp_mul(c, g->outputs[0], hp_sum(c, weighted, HP_INTS(-1), true)));
}

static void log_softmax_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] =
        hp_sub(c, g->grads[0],
               hp_mul(c, hp_exp(c, g->outputs[0]), hp_sum(c, g->grads[0], HP_INTS(-1), true)));
}

#define SOFTMAX(takes_log)                                                                     \
    .infer = op_infer_like_floating_input, .kernel = kernel, .runs_on_gpu = op_gpu_has_dtypes, \
    .shard = rule_by_rows, .dense = OP_ALL, .saves = {OP_OUTPUT(0)}, .family = &(const bool) { \
        takes_log                                                                              \
    }

OP_DEFINE(softmax, SOFTMAX(false), .backward = softmax_backward,
          OP_SAMPLES({"2x19", "a.softmax(-1)"}, {"wide:3x4", "a.softmax(-1)"},
                     {"2x0", "a.softmax(-1)"}, {"()", "a.softmax(-1)"}));
OP_DEFINE(log_softmax, SOFTMAX(true), .backward = log_softmax_backward,
          OP_SAMPLES({"2x19", "a.log_softmax(-1)"}, {"wide:3x4", "a.log_softmax(-1)"}));

static hp_tensor apply_along(hp_ctx *c, const op *which, hp_tensor x, int64_t dimension) {
    const tensor *found = op_begin(c, which->name, x);
    int along;
    if (!found || !shape_dimension(c, found->shape.rank, dimension, &along))
        return op_abandon(c);
    if (along + 1 >= found->shape.rank)
        return op_apply(c, which, NULL, &x, 1);
    scope opened = scope_open(c);
    hp_tensor result = op_apply(c, which, NULL, HP_TENSORS(hp_transpose(c, x, along, -1)));
    return scope_close_returning(c, opened, hp_transpose(c, result, along, -1));
}

hp_tensor hp_softmax(hp_ctx *c, hp_tensor x, int64_t dimension) {
    return apply_along(c, &softmax_op, x, dimension);
}

hp_tensor hp_log_softmax(hp_ctx *c, hp_tensor x, int64_t dimension) {
    return apply_along(c, &log_softmax_op, x, dimension);
}
