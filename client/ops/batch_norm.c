/* Batch norm: a fused op for plain images in training, and a formula in other ops otherwise. */
#include "autograd/builtin/reshape.h"
#include "hp/autograd.h"
#include "kernels/nn/norm.h"
#include "ops/statistics.h"
#include "runtime/sized.h"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, INPUTS };
enum { FUSED_INPUTS = BIAS + 1 };
enum { MEAN = 1, VARIANCE, FUSED_OUTPUTS };          /* the fused op's further outputs */
enum { GIVEN_MEAN = 2, GIVEN_VARIANCE, GIVEN_GRAD }; /* its backward's inputs after X and WEIGHT */
enum { CHANNEL = 1, LEAST_FUSED_SPATIAL_SIZE = 16 };

static const double USUAL_MOMENTUM = 0.1;
static const double USUAL_EPSILON = 1e-5;

typedef struct batch_norm_attributes {
    bool training;
    double momentum;
    double epsilon;
} batch_norm_attributes;

/* The statistics that normalize a batch. Each has an element for each channel. */
typedef struct channel_statistics {
    hp_tensor mean;
    hp_tensor variance;
} channel_statistics;

/* ---- Normalizing ---- */

/* Normalizes with other ops. Statistics in *used that are NULL become the batch's own. */
static hp_tensor normalize_unfused(hp_ctx *c, const hp_tensor *inputs, double epsilon,
                                   channel_statistics *used) {
    shape all = op_spec_of(c, inputs[X]).shape;
    reduction_attributes per_channel = {.over = ((1U << all.rank) - 1) & ~(1U << CHANNEL),
                                        .keep = true};
    shape channels = reduction_result_shape(&all, per_channel.over, true);
    used->mean = used->mean ? builtin_reshape(c, used->mean, &channels)
                            : statistics_mean(c, inputs[X], per_channel);
    hp_tensor centered = hp_sub(c, inputs[X], used->mean);
    used->variance = used->variance
                         ? builtin_reshape(c, used->variance, &channels)
                         : statistics_mean(c, hp_mul(c, centered, centered), per_channel);
    hp_tensor scale = hp_rsqrt(c, hp_add(c, used->variance, hp_number(c, epsilon)));
    if (inputs[WEIGHT])
        scale = hp_mul(c, scale, builtin_reshape(c, inputs[WEIGHT], &channels));
    hp_tensor y = hp_mul(c, centered, scale);
    return inputs[BIAS] ? hp_add(c, y, builtin_reshape(c, inputs[BIAS], &channels)) : y;
}

static hp_tensor unfused(hp_ctx *c, const void *epsilon, const hp_tensor *inputs) {
    return normalize_unfused(c, inputs, *(const double *)epsilon, &(channel_statistics){0});
}

/* Serves backward too, whose outputs are the gradients of x, the weight and the bias. */
static bool infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[X];
    shape channels = {.rank = 1, .sizes = {x->shape.sizes[CHANNEL]}};
    return op_add_output(c, call, x->dtype, &x->shape) &&
           op_add_output(c, call, x->dtype, &channels) &&
           op_add_output(c, call, x->dtype, &channels);
}

static batch_norm_arguments common_arguments(hp_ctx *c, const op_call *call) {
    const shape *x = &call->inputs[X]->shape;
    return (batch_norm_arguments){
        .x = tensor_host_data(c, call->inputs[X]),
        .weight = tensor_host_data_or_null(c, call->inputs[WEIGHT]),
        .out = tensor_host_data(c, call->outputs[0]),
        .batch = x->sizes[0],
        .channels = x->sizes[CHANNEL],
        .spatial_size = shape_count_between(x, CHANNEL + 1, x->rank),
        .epsilon = *(const double *)call->attributes,
    };
}

static bool kernel(hp_ctx *c, const op_call *call) {
    batch_norm_arguments arguments = common_arguments(c, call);
    arguments.bias = tensor_host_data_or_null(c, call->inputs[BIAS]);
    arguments.means = tensor_host_data(c, call->outputs[MEAN]);
    arguments.variances = tensor_host_data(c, call->outputs[VARIANCE]);
    kernel_batch_norm(c, call->inputs[X]->dtype, &arguments);
    return true;
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    batch_norm_arguments arguments = common_arguments(c, call);
    arguments.means = tensor_host_data(c, call->inputs[GIVEN_MEAN]);
    arguments.variances = tensor_host_data(c, call->inputs[GIVEN_VARIANCE]);
    arguments.grad = tensor_host_data(c, call->inputs[GIVEN_GRAD]);
    arguments.weight_grad = tensor_host_data(c, call->outputs[WEIGHT]);
    arguments.bias_grad = tensor_host_data(c, call->outputs[BIAS]);
    kernel_batch_norm_backward(c, call->inputs[X]->dtype, &arguments);
    return true;
}

OP_DEFINE_UNLISTED(batch_norm_backward, sizeof(double), .optional = OP_INPUT(WEIGHT),
                   .infer = infer, .kernel = backward_kernel, .dense = OP_ALL);

static void backward(hp_ctx *c, op_gradients *g) {
    op_run(c, &batch_norm_backward_op, g->attributes,
           HP_TENSORS(g->inputs[X], g->inputs[WEIGHT], g->outputs[MEAN], g->outputs[VARIANCE],
                      g->grads[0]),
           g->results, FUSED_INPUTS);
}

#define STATISTICS (OP_OUTPUT(MEAN) | OP_OUTPUT(VARIANCE))
#define SAVED (OP_INPUT(X) | OP_INPUT(WEIGHT) | OP_INPUT(BIAS) | STATISTICS)

/* The fused op's attribute is epsilon. */
OP_DEFINE_UNLISTED(fused_batch_norm, sizeof(double), .optional = OP_INPUT(WEIGHT) | OP_INPUT(BIAS),
                   .infer = infer, .kernel = kernel, .dense = OP_ALL, .backward = backward,
                   .unfused = unfused, .saves = {SAVED, SAVED, SAVED}, .constant = STATISTICS);

static bool can_fuse(hp_ctx *c, const hp_tensor *inputs) {
    spec x = op_spec_of(c, inputs[X]);
    for (int i = 0; i < FUSED_INPUTS; i++)
        if (inputs[i] && (!op_is_plain_tensor(c, inputs[i]) ||
                          dtype_widened(hp_tensor_dtype(c, inputs[i])) != x.dtype))
            return false;
    return ctx_ok(c) && x.shape.sizes[0] > 0 &&
           shape_count_between(&x.shape, CHANNEL + 1, x.shape.rank) >= LEAST_FUSED_SPATIAL_SIZE;
}

/* The inputs are x, which is float32 or float64, and a weight and a bias, which may be NULL.
 * Statistics that are NULL become the batch's own. */
static hp_tensor normalize(hp_ctx *c, const hp_tensor *inputs, double epsilon,
                           channel_statistics *statistics) {
    if (statistics->mean || !can_fuse(c, inputs))
        return normalize_unfused(c, inputs, epsilon, statistics);
    hp_tensor outputs[FUSED_OUTPUTS];
    op_run(c, &fused_batch_norm_op, &epsilon, inputs, FUSED_INPUTS, outputs, FUSED_OUTPUTS);
    *statistics = (channel_statistics){.mean = outputs[MEAN], .variance = outputs[VARIANCE]};
    return outputs[0];
}

/* ---- The public op, which also keeps the running statistics ---- */

static bool check(hp_ctx *c, const spec *x, const hp_tensor *inputs) {
    static const char *const NAMES[] = {"", "weight", "bias", "running mean", "running variance"};
    if (x->shape.rank < 2 || dtype_kind_of(x->dtype) != KIND_FLOATING)
        return REJECT(c, "the input must be floating and [batch, channels, ...], not %s %s",
                      dtype_name(x->dtype), shape_describe(&x->shape).text);
    for (int i = WEIGHT; i < INPUTS; i++) {
        spec given = inputs[i] ? op_spec_of(c, inputs[i]) : (spec){0};
        if (inputs[i] && dtype_kind_of(given.dtype) != KIND_FLOATING)
            return REJECT(c, "the %s must be floating, not %s", NAMES[i], dtype_name(given.dtype));
        if (inputs[i] &&
            !shape_equal(&given.shape, &(shape){.rank = 1, .sizes = {x->shape.sizes[CHANNEL]}}))
            return REJECT(c, "the %s is %s, but the input is %s", NAMES[i],
                          shape_describe(&given.shape).text, shape_describe(&x->shape).text);
    }
    return !inputs[RUNNING_MEAN] == !inputs[RUNNING_VAR] ||
           REJECT(c, "the running mean and variance go together");
}

static bool is_on_meta(hp_ctx *c, hp_tensor t) {
    const tensor *found = tensor_of(c, t);
    return found && tensor_is_meta(found);
}

static void update_running(hp_ctx *c, hp_tensor running, double momentum, hp_tensor statistic,
                           double factor) {
    hp_tensor flat = hp_flatten(c, hp_detach(c, statistic), 0, -1);
    hp_tensor addend = hp_mul(c, flat, hp_number(c, momentum * factor));
    if (!is_on_meta(c, addend)) /* like any op, batch norm gives only shapes for an input on meta */
        hp_buffer_update(c, running, 1 - momentum, addend);
}

static hp_tensor formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const batch_norm_attributes *a = attributes;
    spec given = op_spec_of(c, inputs[X]);
    if (!check(c, &given, inputs))
        return POISON;
    double count =
        (double)shape_count(&given.shape) / (double)max_i64(given.shape.sizes[CHANNEL], 1);
    bool uses_batch = a->training || !inputs[RUNNING_MEAN];
    if (uses_batch && count == 1)
        hp_fail(c, HP_ERROR_ARGUMENT,
                "a batch's statistics need more than one value for each channel");

    hp_tensor wide[] = {hp_cast(c, inputs[X], dtype_widened(given.dtype)), inputs[WEIGHT],
                        inputs[BIAS]};
    channel_statistics used = {0};
    if (!uses_batch)
        used = (channel_statistics){.mean = inputs[RUNNING_MEAN], .variance = inputs[RUNNING_VAR]};
    hp_tensor y = normalize(c, wide, a->epsilon, &used);
    if (a->training && inputs[RUNNING_MEAN] && count > 0) {
        update_running(c, inputs[RUNNING_MEAN], a->momentum, used.mean, 1);
        update_running(c, inputs[RUNNING_VAR], a->momentum, used.variance, count / (count - 1));
    }
    return hp_cast(
        c, y, c->mode.autocast_enabled && given.dtype == HP_FLOAT32 ? HP_BFLOAT16 : given.dtype);
}

OP_DEFINE(batch_norm, .optional = OP_ALL & ~OP_INPUT(X), .compose = formula,
          OP_SAMPLES({"3x2x2x2 2 2 - -", "F.batch_norm(a, None, None, b, c, True)",
                      &(batch_norm_attributes){.training = true, .momentum = 0.1, .epsilon = 1e-5}},
                     {"2x2x19 2 2 - -", "F.batch_norm(a, None, None, b, c, True)",
                      &(batch_norm_attributes){.training = true, .momentum = 0.1, .epsilon = 1e-5}},
                     {"1x2x3x6 - - - -", "F.batch_norm(a, None, None, training=True, eps=0.1)",
                      &(batch_norm_attributes){.training = true, .momentum = 0.1, .epsilon = 0.1}},
                     {"4x3 - - - -", "F.batch_norm(a, None, None, training=True, eps=0.1)",
                      &(batch_norm_attributes){.momentum = 0.1, .epsilon = 0.1}},
                     {"2x3x2 3 3 fixed:3 fixedpositive:3", "F.batch_norm(a, d, e, b, c)",
                      &(batch_norm_attributes){.momentum = 0.1, .epsilon = 1e-5}}));

hp_tensor hp_batch_norm(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                        const hp_batch_norm_options *given) {
    hp_batch_norm_options options;
    SIZED_READ(c, &options, given, "hp_batch_norm_options");
    batch_norm_attributes a = {.training = options.training != 0,
                               .momentum =
                                   options.momentum != 0 ? options.momentum : USUAL_MOMENTUM,
                               .epsilon = options.epsilon != 0 ? options.epsilon : USUAL_EPSILON};
    if (!(a.momentum > 0 && a.momentum <= 1 && a.epsilon > 0))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "batch_norm: the momentum must be above 0 and at most 1, and epsilon "
                      "positive, not %g and %g",
                      a.momentum, a.epsilon);
    return op_apply(c, &batch_norm_op, &a,
                    HP_TENSORS(x, weight, bias, options.running_mean, options.running_var));
}
