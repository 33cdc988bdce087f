/* 2-D convolution: by a direct kernel where that suits, or else as a matmul after im2col. */
#include <inttypes.h>

#include "autograd/dispatch/dispatch.h"
#include "kernels/nn/conv.h"
#include "ops/window.h"
#include "runtime/sized.h"

enum { X, WEIGHT, BIAS };
enum { GRAD = 1 }; /* the second input of the weight's gradient */
enum { BATCH, CHANNEL, IMAGE_RANK = 4 };

/* The general convolution, of x with a weight that fits it. */
static hp_tensor convolve_by_im2col(hp_ctx *c, hp_tensor x, hp_tensor weight,
                                    const sliding_window *w, int64_t groups) {
    int64_t batch = hp_tensor_size(c, x, BATCH);
    int64_t channels = hp_tensor_size(c, weight, 0);
    int64_t depth = hp_tensor_size(c, weight, CHANNEL) * w->size[0] * w->size[1];
    hp_tensor columns = hp_reshape(c, window_unfold(c, x, w),
                                   HP_INTS(batch, groups, depth, w->out_size[0] * w->out_size[1]));
    hp_tensor filters = hp_reshape(c, weight, HP_INTS(groups, channels / groups, depth));
    return hp_reshape(c, hp_matmul(c, filters, columns),
                      HP_INTS(batch, channels, w->out_size[0], w->out_size[1]));
}

/* ---- Direct convolution, which saves no more for backward than the image itself ---- */

/* A smaller plane fills too little of a vector, and a larger weight does not stay in cache. */
enum { FEWEST_POSITIONS = 8, LARGEST_WEIGHT = 1 << 18 };

/* Threads take whole images, so a few large ones would leave some idle. */
enum { LARGE_IMAGE = 4096, FEWEST_LARGE_IMAGES = 8 };

/* Whether the op is the input's gradient, which is a convolution with the weight transposed and
 * flipped. */
static bool is_transposed(const op_call *call) {
    return *(const bool *)call->op->family;
}

static bool infer(hp_ctx *c, op_call *call) {
    const sliding_window *w = call->attributes;
    const tensor *x = call->inputs[X];
    int64_t outputs = call->inputs[WEIGHT]->shape.sizes[is_transposed(call)];
    return op_add_output(
        c, call, x->dtype,
        &(shape){.rank = IMAGE_RANK,
                 .sizes = {x->shape.sizes[BATCH], outputs, w->out_size[0], w->out_size[1]}});
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *x = call->inputs[X];
    const tensor *out = call->outputs[0];
    conv_shape sizes = {.window = call->attributes,
                        .batch = x->shape.sizes[BATCH],
                        .in_channels = x->shape.sizes[CHANNEL],
                        .out_channels = out->shape.sizes[CHANNEL]};
    return kernel_conv(c, &sizes, tensor_host_data(c, x), tensor_host_data(c, call->inputs[WEIGHT]),
                       is_transposed(call), tensor_host_data(c, out));
}

OP_DEFINE_UNLISTED(conv_input_grad, sizeof(sliding_window), .infer = infer, .kernel = kernel,
                   .dense = OP_ALL, .family = &(const bool){true});

static bool weight_grad_infer(hp_ctx *c, op_call *call) {
    const sliding_window *w = call->attributes;
    const tensor *x = call->inputs[X];
    int64_t outputs = call->inputs[GRAD]->shape.sizes[CHANNEL];
    return op_add_output(
        c, call, x->dtype,
        &(shape){.rank = IMAGE_RANK,
                 .sizes = {outputs, x->shape.sizes[CHANNEL], w->size[0], w->size[1]}});
}

static bool weight_grad_kernel(hp_ctx *c, const op_call *call) {
    const tensor *x = call->inputs[X];
    const tensor *grad = call->inputs[GRAD];
    conv_shape sizes = {.window = call->attributes,
                        .batch = x->shape.sizes[BATCH],
                        .in_channels = x->shape.sizes[CHANNEL],
                        .out_channels = grad->shape.sizes[CHANNEL]};
    return kernel_conv_weight_grad(c, &sizes, tensor_host_data(c, x), tensor_host_data(c, grad),
                                   tensor_host_data(c, call->outputs[0]));
}

OP_DEFINE_UNLISTED(conv_weight_grad, sizeof(sliding_window), .infer = weight_grad_infer,
                   .kernel = weight_grad_kernel, .dense = OP_ALL);

static int64_t reach_of(const sliding_window *w, int axis) {
    return (w->size[axis] - 1) * w->dilation[axis];
}

static void backward(hp_ctx *c, op_gradients *g) {
    const sliding_window *w = g->attributes;
    sliding_window back = *w;
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        back.in_size[axis] = w->out_size[axis];
        back.out_size[axis] = w->in_size[axis];
        back.padding[axis] = reach_of(w, axis) - w->padding[axis];
    }
    if (g->needed[X])
        g->results[X] =
            op_apply(c, &conv_input_grad_op, &back, HP_TENSORS(g->grads[0], g->inputs[WEIGHT]));
    if (g->needed[WEIGHT])
        g->results[WEIGHT] = op_apply_out(c, g->grad_buffers[WEIGHT], &conv_weight_grad_op, w,
                                          HP_TENSORS(g->inputs[X], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *w, const hp_tensor *inputs) {
    return convolve_by_im2col(c, inputs[X], inputs[WEIGHT], w, 1);
}

static int64_t work(const op_call *call) {
    return 2 * shape_count_between(&call->inputs[WEIGHT]->shape, CHANNEL, IMAGE_RANK);
}

#define SAVED (OP_INPUT(X) | OP_INPUT(WEIGHT))

OP_DEFINE_UNLISTED(direct_conv, sizeof(sliding_window), .infer = infer, .kernel = kernel,
                   .dense = OP_ALL, .is_costly = true, .work = work, .backward = backward,
                   .unfused = unfused, .saves = {SAVED, SAVED}, .family = &(const bool){false});

static bool suits_shapes(const shape *x, const shape *weight, const sliding_window *w) {
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (w->stride[axis] != 1 || w->padding[axis] > reach_of(w, axis) ||
            reach_of(w, axis) > 2 * w->out_size[axis])
            return false;
    int64_t positions = w->out_size[0] * w->out_size[1];
    return shape_count(x) > 0 && shape_count(weight) > 0 && shape_count(weight) <= LARGEST_WEIGHT &&
           w->size[0] * w->size[1] > 1 && positions >= FEWEST_POSITIONS &&
           (x->sizes[BATCH] >= FEWEST_LARGE_IMAGES || positions < LARGE_IMAGE);
}

/* Whether the direct kernel can take an image and a weight, which fit each other in one group. */
static bool direct_conv_suits(hp_ctx *c, hp_tensor x, hp_tensor weight, const sliding_window *w) {
    spec image = op_spec_of(c, x);
    spec filters = op_spec_of(c, weight);
    return op_is_plain_tensor(c, x) && op_is_plain_tensor(c, weight) && !c->mode.autocast_enabled &&
           image.dtype == HP_FLOAT32 && filters.dtype == HP_FLOAT32 &&
           suits_shapes(&image.shape, &filters.shape, w);
}

/* ---- The public op ---- */

static bool check_shapes(hp_ctx *c, const shape *x, const shape *weight, hp_tensor bias,
                         int64_t groups) {
    bool fit = x->rank == 4 && weight->rank == 4 && groups >= 1 && weight->sizes[0] % groups == 0 &&
               x->sizes[1] % groups == 0 && x->sizes[1] / groups == weight->sizes[1];
    if (!fit)
        return REJECT(c,
                      "the input %s does not fit the weight %s in %" PRId64
                      " groups; they are [batch, channels, height, width] and [out channels, "
                      "channels / groups, height, width]",
                      shape_describe(x).text, shape_describe(weight).text, groups);
    spec given = bias ? op_spec_of(c, bias) : (spec){0};
    if (bias && dtype_kind_of(given.dtype) != KIND_FLOATING)
        return REJECT(c, "the bias must be floating, not %s", dtype_name(given.dtype));
    return !bias || shape_equal(&given.shape, &(shape){.rank = 1, .sizes = {weight->sizes[0]}}) ||
           REJECT(c, "the bias is %s, but the weight is %s", shape_describe(&given.shape).text,
                  shape_describe(weight).text);
}

static hp_tensor formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const hp_window_options *options = attributes;
    shape x = op_spec_of(c, inputs[X]).shape;
    shape weight = op_spec_of(c, inputs[WEIGHT]).shape;
    int64_t groups = options->groups != 0 ? options->groups : 1;
    sliding_window w;
    if (!check_shapes(c, &x, &weight, inputs[BIAS], groups) ||
        !window_plan(c, &x, &weight.sizes[2], (const int64_t[]){1, 1}, options, &w))
        return POISON;
    int64_t channels = weight.sizes[0];
    hp_tensor y = groups == 1 && direct_conv_suits(c, inputs[X], inputs[WEIGHT], &w)
                      ? op_apply(c, &direct_conv_op, &w, HP_TENSORS(inputs[X], inputs[WEIGHT]))
                      : convolve_by_im2col(c, inputs[X], inputs[WEIGHT], &w, groups);
    if (!inputs[BIAS])
        return y;
    return hp_cast(c, hp_add(c, y, hp_reshape(c, inputs[BIAS], HP_INTS(channels, 1, 1))),
                   hp_tensor_dtype(c, y));
}

OP_DEFINE(conv2d, .optional = OP_INPUT(BIAS), .compose = formula,
          OP_SAMPLES({"2x2x4x5 3x2x2x3 3", "F.conv2d(a, b, c)", &(hp_window_options){0}},
                     {"1x4x6x5 6x2x2x2 -", "F.conv2d(a, b, None, (2, 1), (1, 2), (1, 3), 2)",
                      &(hp_window_options){
                          .stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}, .groups = 2}},
                     {"2x4x3x6 5x4x2x3 -", "F.conv2d(a, b, None, 1, (1, 2), (1, 2))",
                      &(hp_window_options){
                          .stride = {1, 1}, .padding = {1, 2}, .dilation = {1, 2}}},
                     {"1x1x4x4 2x1x2x4 2", "F.conv2d(a, b, c, padding='same')",
                      &(hp_window_options){.same_padding = true}},
                     {"0x1x3x3 2x1x2x2 2", "F.conv2d(a, b, c)", &(hp_window_options){0}}));

hp_tensor hp_conv2d(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                    const hp_window_options *given) {
    hp_window_options options;
    SIZED_READ(c, &options, given, "hp_window_options");
    return op_apply(c, &conv2d_op, &options, HP_TENSORS(x, weight, bias));
}
