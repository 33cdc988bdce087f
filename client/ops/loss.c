/* Mean squared error and binary cross-entropy, and the reduction that all losses share. */
#include "ops/loss.h"

#include "autograd/builtin/elementwise.h"
#include "autograd/builtin/sum.h"
#include "kernels/math/search.h"
#include "runtime/sized.h"

bool loss_read_options(hp_ctx *c, const hp_loss_options *given, hp_loss_options *out) {
    return SIZED_READ(c, out, given, "hp_loss_options") &&
           ((out->reduction >= HP_LOSS_MEAN && out->reduction <= HP_LOSS_NONE) ||
            REJECT(c, "%lld is not an hp_loss_reduction", (long long)out->reduction));
}

hp_tensor loss_reduce(hp_ctx *c, hp_tensor losses, int64_t reduction, int64_t count) {
    if (reduction == HP_LOSS_NONE)
        return losses;
    spec each = op_spec_of(c, losses);
    hp_tensor total =
        builtin_sum(c, losses, (1U << each.shape.rank) - 1, false, dtype_widened(each.dtype));
    return hp_cast(c, reduction == HP_LOSS_MEAN ? hp_div(c, total, hp_integer(c, count)) : total,
                   each.dtype);
}

static hp_tensor squared_error_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    hp_tensor difference = hp_sub(c, inputs[0], inputs[1]);
    return hp_mul(c, difference, difference);
}

OP_DEFINE(mse_loss, .compose = squared_error_formula, .widens = true,
          OP_SAMPLES({"2x3 2x3", "F.mse_loss(a, b, reduction='none')"}));

/* As in PyTorch, the divisor in binary cross-entropy's gradient is clamped. */
static const double LEAST_DIVISOR = 1e-12;

static void binary_cross_entropy_backward(hp_ctx *c, op_gradients *g) {
    hp_tensor p = g->inputs[0];
    hp_tensor q = hp_sub(c, hp_integer(c, 1), p);
    hp_tensor least_log = hp_number(c, BINARY_CROSS_ENTROPY_LEAST_LOG);
    if (g->needed[0]) {
        hp_tensor divisor = hp_clamp(c, hp_mul(c, p, q), hp_number(c, LEAST_DIVISOR), NULL);
        g->results[0] = hp_mul(c, g->grads[0], hp_div(c, hp_sub(c, p, g->inputs[1]), divisor));
    }
    if (g->needed[1]) {
        hp_tensor log_q = hp_clamp(c, hp_log(c, q), least_log, NULL);
        g->results[1] =
            hp_mul(c, g->grads[0], hp_sub(c, log_q, hp_clamp(c, hp_log(c, p), least_log, NULL)));
    }
}

static bool check_probabilities(hp_ctx *c, tensor *given) {
    tensor *dense = tensor_dense(c, given, HP_FLOAT64);
    if (!dense)
        return false;
    const double *values = tensor_host_data(c, dense);
    int64_t at = kernel_find_non_probability(values, tensor_count(dense));
    if (at >= 0)
        ctx_set_error(
            c, HP_ERROR_ARGUMENT,
            "%g is not a probability; for logits there is hp_binary_cross_entropy_with_logits",
            values[at]);
    object_release(c, dense);
    return ctx_ok(c);
}

static bool binary_cross_entropy_kernel(hp_ctx *c, const op_call *call) {
    return check_probabilities(c, call->inputs[0]) && elementwise_kernel(c, call);
}

OP_DEFINE(binary_cross_entropy, .infer = elementwise_infer, .shard = rule_elementwise,
          .kernel = binary_cross_entropy_kernel,
          .family = &(const elementwise){.loops = &binary_cross_entropy_loops},
          .backward = binary_cross_entropy_backward,
          .saves = {OP_INPUT(0) | OP_INPUT(1), OP_INPUT(0)},
          OP_SAMPLES({"unit:2x3 unit:2x3", "F.binary_cross_entropy(a, b, reduction='none')"}));

static hp_tensor with_logits_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    (void)attributes;
    hp_tensor if_true = hp_mul(c, hp_softplus(c, hp_neg(c, inputs[0])), inputs[1]);
    hp_tensor falsehood = hp_sub(c, hp_number(c, 1), inputs[1]);
    return hp_add(c, if_true, hp_mul(c, hp_softplus(c, inputs[0]), falsehood));
}

OP_DEFINE(binary_cross_entropy_with_logits, .compose = with_logits_formula, .widens = true,
          OP_SAMPLES({"wide:3x5 unit:3x5",
                      "F.binary_cross_entropy_with_logits(a, b, reduction='none')"}));

/* Broadcasting [n, 1] against [n] is a classic mistake, so the shapes must be equal. */
static hp_tensor apply(hp_ctx *c, const op *which, hp_tensor x, hp_tensor targets,
                       const hp_loss_options *given) {
    const tensor *guess = op_begin(c, which->name, x);
    const tensor *truth = tensor_of(c, targets);
    hp_loss_options options;
    if (guess && truth && !shape_equal(&guess->shape, &truth->shape))
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the input is %s, but the targets are %s",
                      shape_describe(&guess->shape).text, shape_describe(&truth->shape).text);
    if (guess && dtype_kind_of(guess->dtype) != KIND_FLOATING)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the input must be floating, not %s",
                      dtype_name(guess->dtype));
    if (!guess || !loss_read_options(c, given, &options))
        return op_abandon(c);
    scope opened = scope_open(c);
    if (c->mode.autocast_enabled)
        x = hp_cast(c, x, dtype_widened(guess->dtype));
    hp_tensor losses = op_apply(c, which, NULL, HP_TENSORS(x, targets));
    return scope_close_returning(c, opened,
                                 loss_reduce(c, losses, options.reduction, tensor_count(guess)));
}

hp_tensor hp_mse_loss(hp_ctx *c, hp_tensor x, hp_tensor targets, const hp_loss_options *options) {
    return apply(c, &mse_loss_op, x, targets, options);
}

hp_tensor hp_binary_cross_entropy(hp_ctx *c, hp_tensor probabilities, hp_tensor targets,
                                  const hp_loss_options *options) {
    return apply(c, &binary_cross_entropy_op, probabilities, targets, options);
}

hp_tensor hp_binary_cross_entropy_with_logits(hp_ctx *c, hp_tensor logits, hp_tensor targets,
                                              const hp_loss_options *options) {
    return apply(c, &binary_cross_entropy_with_logits_op, logits, targets, options);
}
