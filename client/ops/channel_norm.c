/* Normalizes each channel: in one kernel for plain images, and otherwise with other ops. */
#include "ops/channel_norm.h"

#include "autograd/builtin/builtin.h"
#include "kernels/family.h"
#include "ops/statistics.h"

enum { X, WEIGHT, BIAS, INPUTS };
enum { MEAN = 1, VARIANCE, OUTPUTS };                /* the further outputs */
enum { GIVEN_MEAN = 2, GIVEN_VARIANCE, GIVEN_GRAD }; /* the backward's inputs after X and WEIGHT */
enum { CHANNEL = 1, FEWEST_FUSED_PLACES = 16 };

static hp_tensor normalize(hp_ctx *c, const hp_tensor *inputs, double epsilon,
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
    return normalize(c, inputs, *(const double *)epsilon, &(channel_statistics){0});
}

/* Backward's outputs are alike: the gradients of x, the weight and the bias. */
static bool infer(hp_ctx *c, op_call *call) {
    const tensor *x = call->inputs[X];
    shape channels = {.rank = 1, .sizes = {x->shape.sizes[CHANNEL]}};
    return op_add_output(c, call, x->dtype, &x->shape) &&
           op_add_output(c, call, x->dtype, &channels) &&
           op_add_output(c, call, x->dtype, &channels);
}

static bool run(hp_ctx *c, const op_call *call, pool_task *task, channel_norm_arguments *a) {
    const shape *x = &call->inputs[X]->shape;
    a->x = tensor_host_data(c, call->inputs[X]);
    a->weight = tensor_host_data_or_null(c, call->inputs[WEIGHT]);
    a->out = tensor_host_data(c, call->outputs[0]);
    a->batch = x->sizes[0];
    a->channels = x->sizes[CHANNEL];
    a->places = shape_count_between(x, CHANNEL + 1, x->rank);
    a->epsilon = *(const double *)call->attributes;
    pool_for(c, task, a, a->channels, pool_grain_for(a->batch * a->places));
    return true;
}

static bool kernel(hp_ctx *c, const op_call *call) {
    return run(
        c, call, kernels_for(c, call->inputs[X]->dtype)->channel_norm,
        &(channel_norm_arguments){.bias = tensor_host_data_or_null(c, call->inputs[BIAS]),
                                  .means = tensor_host_data(c, call->outputs[MEAN]),
                                  .variances = tensor_host_data(c, call->outputs[VARIANCE])});
}

static bool backward_kernel(hp_ctx *c, const op_call *call) {
    return run(
        c, call, kernels_for(c, call->inputs[X]->dtype)->channel_norm_backward,
        &(channel_norm_arguments){.means = tensor_host_data(c, call->inputs[GIVEN_MEAN]),
                                  .variances = tensor_host_data(c, call->inputs[GIVEN_VARIANCE]),
                                  .grad = tensor_host_data(c, call->inputs[GIVEN_GRAD]),
                                  .weight_grad = tensor_host_data(c, call->outputs[WEIGHT]),
                                  .bias_grad = tensor_host_data(c, call->outputs[BIAS])});
}

OP_DEFINE_UNLISTED(channel_norm_backward, sizeof(double), .optional = OP_INPUT(WEIGHT),
                   .infer = infer, .kernel = backward_kernel, .dense = OP_ALL);

static void backward(hp_ctx *c, op_gradients *g) {
    op_run(c, &channel_norm_backward_op, g->attributes,
           HP_TENSORS(g->inputs[X], g->inputs[WEIGHT], g->outputs[MEAN], g->outputs[VARIANCE],
                      g->grads[0]),
           g->results, INPUTS);
}

#define STATISTICS (OP_OUTPUT(MEAN) | OP_OUTPUT(VARIANCE))
#define SAVED (OP_INPUT(X) | OP_INPUT(WEIGHT) | OP_INPUT(BIAS) | STATISTICS)

/* Its attribute is epsilon. */
OP_DEFINE_UNLISTED(channel_norm, sizeof(double), .optional = OP_INPUT(WEIGHT) | OP_INPUT(BIAS),
                   .infer = infer, .kernel = kernel, .dense = OP_ALL, .backward = backward,
                   .unfused = unfused, .saves = {SAVED, SAVED, SAVED}, .constant = STATISTICS);

static bool can_fuse(hp_ctx *c, const hp_tensor *inputs) {
    spec x = op_spec_of(c, inputs[X]);
    for (int i = 0; i < INPUTS; i++)
        if (inputs[i] && (!op_is_plain_tensor(c, inputs[i]) ||
                          dtype_widened(hp_tensor_dtype(c, inputs[i])) != x.dtype))
            return false;
    return ctx_ok(c) && x.shape.sizes[0] > 0 &&
           shape_count_between(&x.shape, CHANNEL + 1, x.shape.rank) >= FEWEST_FUSED_PLACES;
}

hp_tensor channel_norm_apply(hp_ctx *c, const hp_tensor *inputs, double epsilon,
                             channel_statistics *statistics) {
    if (statistics->mean || !can_fuse(c, inputs))
        return normalize(c, inputs, epsilon, statistics);
    hp_tensor outputs[OUTPUTS];
    op_run(c, &channel_norm_op, &epsilon, inputs, INPUTS, outputs, OUTPUTS);
    *statistics = (channel_statistics){.mean = outputs[MEAN], .variance = outputs[VARIANCE]};
    return outputs[0];
}
