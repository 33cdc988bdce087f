/* Convolution: directly where that is possible, or else as a product with the unfolded image. */
#include <inttypes.h>

#include "autograd/builtin/builtin.h"
#include "ops/direct_conv.h"
#include "runtime/sized.h"

enum { X, WEIGHT, BIAS };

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
    window w;
    if (!check_shapes(c, &x, &weight, inputs[BIAS], groups) ||
        !window_plan(c, &x, &weight.sizes[2], (const int64_t[]){1, 1}, options, &w))
        return POISON;
    int64_t channels = weight.sizes[0];
    hp_tensor y = groups == 1 && direct_conv_suits(c, inputs[X], inputs[WEIGHT], &w)
                      ? direct_conv_apply(c, inputs[X], inputs[WEIGHT], &w)
                      : window_convolve(c, inputs[X], inputs[WEIGHT], &w, groups);
    if (!inputs[BIAS])
        return y;
    return hp_cast(c, hp_add(c, y, hp_reshape(c, inputs[BIAS], HP_INTS(channels, 1, 1))),
                   hp_tensor_dtype(c, y));
}

OP_DEFINE(
    conv2d, .optional = OP_INPUT(BIAS), .compose = formula,
    OP_SAMPLES(
        {"2x2x4x5 3x2x2x3 3", "F.conv2d(a, b, c)", &(hp_window_options){0}},
        {"1x4x6x5 6x2x2x2 -", "F.conv2d(a, b, None, (2, 1), (1, 2), (1, 3), 2)",
         &(hp_window_options){
             .size = 0, .stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}, .groups = 2}},
        {"2x4x3x6 5x4x2x3 -", "F.conv2d(a, b, None, 1, (1, 2), (1, 2))",
         &(hp_window_options){.size = 0, .stride = {1, 1}, .padding = {1, 2}, .dilation = {1, 2}}},
        {"1x1x4x4 2x1x2x4 2", "F.conv2d(a, b, c, padding='same')",
         &(hp_window_options){.same_padding = true}},
        {"0x1x3x3 2x1x2x2 2", "F.conv2d(a, b, c)", &(hp_window_options){0}}));

hp_tensor hp_conv2d(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias,
                    const hp_window_options *given) {
    hp_window_options options;
    SIZED_READ(c, &options, given, "hp_window_options");
    return op_apply(c, &conv2d_op, &options, HP_TENSORS(x, weight, bias));
}
