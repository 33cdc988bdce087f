/* Max pooling, as a gather of each window's maximum, and average pooling. */
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"
#include "kernels/math/search.h"
#include "ops/window.h"
#include "runtime/sized.h"

typedef struct pooling_attributes {
    int64_t size[WINDOW_AXES];
    hp_window_options options;
} pooling_attributes;

static bool indices_infer(hp_ctx *c, op_call *call) {
    const sliding_window *w = call->attributes;
    const int64_t *sizes = call->inputs[0]->shape.sizes;
    return op_floating_dtype(c, call, OP_ALL, &(hp_dtype){0}) &&
           op_add_output(
               c, call, HP_INT64,
               &(shape){.rank = 3, .sizes = {sizes[0], sizes[1], w->out_size[0] * w->out_size[1]}});
}

static bool indices_kernel(hp_ctx *c, const op_call *call) {
    const tensor *x = call->inputs[0];
    const tensor *indices = call->outputs[0];
    max_pool_arguments arguments = {
        .dtype = x->dtype,
        .window = call->attributes,
        .images = tensor_host_data(c, x),
        .indices = tensor_host_data(c, indices),
        .planes = x->shape.sizes[0] * x->shape.sizes[1],
    };
    kernel_max_pool_indices(c, &arguments);
    /* Every plane has the same windows, so only the first is checked for an index of -1. */
    int64_t checked = min_i64(tensor_count(indices), indices->shape.sizes[2]);
    return kernel_find_out_of_range(arguments.indices, checked, INT64_MAX, NULL) < 0 ||
           REJECT(c, "a window sees nothing but padding");
}

OP_DEFINE_UNLISTED(max_pool2d_indices, sizeof(sliding_window), .shard = window_shard,
                   .infer = indices_infer, .kernel = indices_kernel, .dense = OP_ALL);

static bool plan_pooling(hp_ctx *c, const pooling_attributes *a, const shape *x,
                         sliding_window *out) {
    if (!window_plan(c, x, a->size, a->options.same_padding ? (const int64_t[]){1, 1} : a->size,
                     &a->options, out))
        return false;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (2 * a->options.padding[axis] > a->size[axis])
            return REJECT(c, "the padding may be at most half the window");
    return true;
}

static hp_tensor as_image(hp_ctx *c, hp_tensor pooled, const shape *x, const sliding_window *w) {
    return hp_reshape(c, pooled, HP_INTS(x->sizes[0], x->sizes[1], w->out_size[0], w->out_size[1]));
}

static hp_tensor max_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    shape x = op_spec_of(c, inputs[0]).shape;
    sliding_window w;
    if (!plan_pooling(c, attributes, &x, &w))
        return POISON;
    hp_tensor indices = op_apply(c, &max_pool2d_indices_op, &w, inputs, 1);
    return as_image(c, hp_gather(c, hp_flatten(c, inputs[0], 2, 3), 2, indices), &x, &w);
}

static hp_tensor average_formula(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    shape x = op_spec_of(c, inputs[0]).shape;
    sliding_window w;
    if (!plan_pooling(c, attributes, &x, &w))
        return POISON;
    return as_image(c, hp_mean(c, window_unfold(c, inputs[0], &w), HP_INTS(2), false), &x, &w);
}

OP_DEFINE(max_pool2d, .compose = max_formula,
          OP_SAMPLES({"2x2x5x4", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"ties:1x1x4x4", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"1x2x5x11", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"ties:1x1x2x8", "F.max_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"1x1x6x5", "F.max_pool2d(a, (3, 2), (2, 1), 1, (1, 2))",
                      &(pooling_attributes){
                          .size = {3, 2},
                          .options = {.stride = {2, 1}, .padding = {1, 1}, .dilation = {1, 2}}}}));

OP_DEFINE(avg_pool2d, .compose = average_formula,
          OP_SAMPLES({"2x2x5x4", "F.avg_pool2d(a, 2)", &(pooling_attributes){.size = {2, 2}}},
                     {"1x1x4x5", "F.avg_pool2d(a, 3, 2, 1)",
                      &(pooling_attributes){.size = {3, 3},
                                            .options = {.stride = {2, 2}, .padding = {1, 1}}}}));

static hp_tensor apply(hp_ctx *c, const op *which, hp_tensor x, int64_t height, int64_t width,
                       const hp_window_options *options) {
    pooling_attributes a = {.size = {height, width}};
    SIZED_READ(c, &a.options, options, "hp_window_options");
    return op_apply(c, which, &a, &x, 1);
}

hp_tensor hp_max_pool2d(hp_ctx *c, hp_tensor x, int64_t height, int64_t width,
                        const hp_window_options *options) {
    return apply(c, &max_pool2d_op, x, height, width, options);
}

hp_tensor hp_avg_pool2d(hp_ctx *c, hp_tensor x, int64_t height, int64_t width,
                        const hp_window_options *options) {
    return apply(c, &avg_pool2d_op, x, height, width, options);
}
