/* Softmax cross-entropy against class numbers. */
#include "autograd/builtin/builtin.h"
#include "autograd/sharding/rule.h"
#include "kernels/family.h"
#include "ops/cross_entropy_join.h"
#include "ops/indices.h"
#include "ops/loss.h"
#include "tensor/dtensor/redistribute.h"

enum { LOGITS, TARGETS, GIVEN_MOMENTS, GIVEN_GRAD }; /* the last two only in the fused backward */
enum { MOMENTS = 1 };                                /* the second output */

static bool infer(hp_ctx *c, op_call *call) {
    const tensor *logits = call->inputs[LOGITS];
    const tensor *targets = call->inputs[TARGETS];
    hp_dtype dtype;
    if (!op_floating_dtype(c, call, OP_INPUT(LOGITS), &dtype) ||
        !indices_check_dtype(c, targets, "target"))
        return false;
    shape rows = shape_prefix(&logits->shape, logits->shape.rank - 1);
    if (!shape_equal(&rows, &targets->shape))
        return REJECT(c, "logits %s do not fit targets %s; the classes come last",
                      shape_describe(&logits->shape).text, shape_describe(&targets->shape).text);
    shape moments = logits->shape;
    moments.sizes[rows.rank] = 2;
    return op_add_output(c, call, c->mode.autocast_enabled ? dtype_widened(dtype) : dtype, &rows) &&
           op_add_output(c, call, dtype_widened(dtype), &moments);
}

static int class_dimension(const op_call *call) {
    return call->inputs[LOGITS]->shape.rank - 1;
}

static cross_entropy_arguments common_arguments(hp_ctx *c, const op_call *call) {
    return (cross_entropy_arguments){
        .logits = tensor_host_data(c, call->inputs[LOGITS]),
        .targets = tensor_host_data(c, call->inputs[TARGETS]),
        .out = tensor_host_data(c, call->outputs[0]),
        .classes = shape_from_end(&call->inputs[LOGITS]->shape, 0),
        .ignored = *(const int64_t *)call->attributes,
        .first_class = op_stripe_of_input(call, LOGITS, class_dimension(call)).start,
    };
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *targets = call->inputs[TARGETS];
    cross_entropy_arguments arguments = common_arguments(c, call);
    arguments.moments = tensor_host_data(c, call->outputs[MOMENTS]);
    int64_t classes = op_stripe_of_input(call, LOGITS, class_dimension(call)).block_length;
    if (!indices_check_range(c, targets, classes, &arguments.ignored, "target"))
        return false;
    pool_for(c, kernels_for(c, call->outputs[0]->dtype)->cross_entropy, &arguments,
             tensor_count(targets), pool_grain_for(arguments.classes));
    axis_set over = op_axes_cutting_input(call, LOGITS, class_dimension(call));
    return !over || cross_entropy_join(c, &arguments, call->outputs[0],
                                       call->whole->needed_layouts[LOGITS]->mesh, over);
}

static bool fused_kernel(hp_ctx *c, const op_call *call) {
    cross_entropy_arguments arguments = common_arguments(c, call);
    arguments.moments = tensor_host_data(c, call->inputs[GIVEN_MOMENTS]);
    arguments.grad = tensor_host_data(c, call->inputs[GIVEN_GRAD]);
    pool_for(c, kernels_for(c, call->outputs[0]->dtype)->cross_entropy_backward, &arguments,
             tensor_count(call->inputs[TARGETS]), pool_grain_for(arguments.classes));
    return true;
}

static void shard(rule *r) {
    for (int dimension = 0; dimension < r->call->inputs[TARGETS]->shape.rank; dimension++)
        rule_label_all(r, dimension, 0);
    int classes = rule_add_label(r);
    rule_bind(r, classes, LOGITS, class_dimension(r->call));
    if (r->call->input_count > GIVEN_GRAD)
        rule_bind(r, classes, RULE_OUTPUT(r->call, 0), class_dimension(r->call));
    r->joined = 1U << classes;
    r->need_order = r->joined;
    r->need_elements = r->joined;
}

OP_DEFINE_UNLISTED(cross_entropy_backward, sizeof(int64_t), .shard = shard,
                   .infer = op_infer_like_floating_input, .kernel = fused_kernel, .dense = OP_ALL);

static void backward(hp_ctx *c, op_gradients *g) {
    g->results[LOGITS] = op_apply(
        c, &cross_entropy_backward_op, g->attributes,
        HP_TENSORS(g->inputs[LOGITS], g->inputs[TARGETS], g->outputs[MOMENTS], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *ignored, const hp_tensor *inputs) {
    hp_tensor zero = hp_integer(c, 0);
    hp_tensor targets = hp_cast(c, inputs[TARGETS], HP_INT64);
    hp_tensor is_ignored = hp_eq(c, targets, hp_integer(c, *(const int64_t *)ignored));
    hp_tensor classes = hp_unsqueeze(c, hp_where(c, is_ignored, zero, targets), -1);
    /* An ignored row may hold anything. */
    hp_tensor logits = hp_where(c, hp_unsqueeze(c, is_ignored, -1), zero, inputs[LOGITS]);
    hp_tensor picked = hp_gather(c, hp_log_softmax(c, logits, -1), -1, classes);
    return hp_where(c, is_ignored, zero, hp_neg(c, hp_squeeze(c, picked, -1)));
}

/* Its attribute is the target to ignore. */
OP_DEFINE(cross_entropy, sizeof(int64_t), .shard = shard, .infer = infer, .kernel = kernel,
          .dense = OP_ALL, .backward = backward, .unfused = unfused,
          .saves = {OP_INPUT(LOGITS) | OP_INPUT(TARGETS) | OP_OUTPUT(MOMENTS)},
          .constant = OP_OUTPUT(MOMENTS),
          OP_SAMPLES({"5x19 int19:5", "F.cross_entropy(a, b, reduction='none')", &(int64_t){-100}},
                     {"wide:2x4x3 int3:2x4",
                      "F.cross_entropy(a.mT, b, ignore_index=1, reduction='none')", &(int64_t){1}},
                     {"0x3 int3:0", "F.cross_entropy(a, b, reduction='none')", &(int64_t){-100}}));

static int64_t count_targets(hp_ctx *c, hp_tensor targets, int64_t ignored) {
    tensor *given = tensor_of(c, targets);
    if (given && tensor_is_meta(given))
        return tensor_count(given);
    tensor *whole = given ? redistribute_to_plain(c, given, "cross_entropy") : NULL;
    tensor *dense = whole ? tensor_dense(c, whole, HP_INT64) : NULL;
    object_release(c, whole);
    int64_t count = 0;
    for (int64_t i = 0; dense && i < tensor_count(dense); i++)
        count += ((const int64_t *)tensor_host_data(c, dense))[i] != ignored;
    object_release(c, dense);
    return count;
}

hp_tensor hp_cross_entropy(hp_ctx *c, hp_tensor logits, hp_tensor targets,
                           const hp_loss_options *given) {
    hp_loss_options options;
    if (!loss_read_options(c, given, &options))
        return POISON;
    int64_t ignored = options.ignore_index ? *options.ignore_index : HP_IGNORED_TARGET;
    scope opened = scope_open(c);
    hp_tensor losses = op_apply(c, &cross_entropy_op, &ignored, HP_TENSORS(logits, targets));
    int64_t count = options.reduction == HP_LOSS_MEAN ? count_targets(c, targets, ignored) : 0;
    return scope_close_returning(c, opened, loss_reduce(c, losses, options.reduction, count));
}
