/* Plans a sliding window, and defines PyTorch's unfold (im2col) and fold (col2im), each the other's
 * backward. */
#include "ops/window.h"
#include "autograd/dispatch/dispatch.h"
#include "autograd/sharding/rule.h"

#include <inttypes.h>

enum { BATCH, CHANNEL, HEIGHT, IMAGE_RANK = 4, LARGEST_SETTING = 1 << 24 };

static bool plan_axis(hp_ctx *c, const hp_window_options *options, int axis, sliding_window *w) {
    int64_t padding = options->padding[axis];
    int64_t least = min_i64(w->size[axis], min_i64(w->stride[axis], w->dilation[axis]));
    int64_t most =
        max_i64(max_i64(w->size[axis], padding), max_i64(w->stride[axis], w->dilation[axis]));
    if (least < 1 || padding < 0 || most > LARGEST_SETTING)
        return REJECT(
            c, "a window's size, stride and dilation must be from 1 to %d, and its padding from 0",
            LARGEST_SETTING);
    if (options->same_padding && (w->stride[axis] != 1 || padding != 0))
        return REJECT(c, "\"same\" padding needs a stride of 1 and no other padding");
    int64_t reach = (w->size[axis] - 1) * w->dilation[axis] + 1;
    int64_t total_padding = options->same_padding ? reach - 1 : 2 * padding;
    if (w->in_size[axis] + total_padding < reach)
        return REJECT(c,
                      "the window reaches over %" PRId64
                      ", but the image with its padding has only %" PRId64,
                      reach, w->in_size[axis] + total_padding);
    w->padding[axis] = total_padding / 2;
    w->out_size[axis] = (w->in_size[axis] + total_padding - reach) / w->stride[axis] + 1;
    return true;
}

bool window_plan(hp_ctx *c, const shape *x, const int64_t size[WINDOW_AXES],
                 const int64_t usual_stride[WINDOW_AXES], const hp_window_options *options,
                 sliding_window *out) {
    *out = (sliding_window){0};
    if (x->rank != IMAGE_RANK)
        return REJECT(c, "the input must be [batch, channels, height, width], not %s",
                      shape_describe(x).text);
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        out->size[axis] = size[axis];
        out->in_size[axis] = x->sizes[HEIGHT + axis];
        out->stride[axis] = options->stride[axis] != 0 ? options->stride[axis] : usual_stride[axis];
        out->dilation[axis] = options->dilation[axis] != 0 ? options->dilation[axis] : 1;
        if (!plan_axis(c, options, axis, out))
            return false;
    }
    return true;
}

static bool infer(hp_ctx *c, op_call *call) {
    const sliding_window *w = call->attributes;
    bool is_col2im = *(const bool *)call->op->family;
    shape result = call->inputs[0]->shape;
    result.sizes[HEIGHT] = is_col2im ? w->in_size[0] : w->size[0] * w->size[1];
    result.sizes[HEIGHT + 1] = is_col2im ? w->in_size[1] : w->out_size[0] * w->out_size[1];
    hp_dtype dtype;
    return op_floating_dtype(c, call, OP_ALL, &dtype) && op_add_output(c, call, dtype, &result);
}

static bool kernel(hp_ctx *c, const op_call *call) {
    bool is_col2im = *(const bool *)call->op->family;
    const tensor *images = is_col2im ? call->outputs[0] : call->inputs[0];
    const tensor *columns = is_col2im ? call->inputs[0] : call->outputs[0];
    im2col_arguments arguments = {
        .dtype = images->dtype,
        .window = call->attributes,
        .images = tensor_host_data(c, images),
        .columns = tensor_host_data(c, columns),
        .planes = shape_count_between(&images->shape, BATCH, HEIGHT),
    };
    (is_col2im ? kernel_col2im : kernel_im2col)(c, &arguments);
    return true;
}

extern const op unfold_op, fold_op;

static void unfold_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = op_apply(c, &fold_op, g->attributes, g->grads, 1);
}

static void fold_backward(hp_ctx *c, op_gradients *g) {
    g->results[0] = window_unfold(c, g->grads[0], g->attributes);
}

static const sliding_window SAMPLE = {.size = {2, 3},
                                      .stride = {1, 2},
                                      .dilation = {2, 1},
                                      .padding = {0, 1},
                                      .in_size = {4, 5},
                                      .out_size = {2, 3}};

void window_shard(rule *r) {
    for (int dimension = 0; dimension < HEIGHT; dimension++)
        rule_label_all(r, dimension, 0);
}

OP_DEFINE(unfold, sizeof(sliding_window), .shard = window_shard, .infer = infer, .kernel = kernel,
          .dense = OP_ALL, .backward = unfold_backward, .family = &(const bool){false},
          OP_SAMPLES({"1x2x4x5", "F.unfold(a, (2, 3), (2, 1), (0, 1), (1, 2)).view(1, 2, 6, 6)",
                      &SAMPLE}));

OP_DEFINE(fold, sizeof(sliding_window), .shard = window_shard, .infer = infer, .kernel = kernel,
          .dense = OP_ALL, .backward = fold_backward, .family = &(const bool){true},
          OP_SAMPLES({"1x2x6x6", "F.fold(a.flatten(1, 2), (4, 5), (2, 3), (2, 1), (0, 1), (1, 2))",
                      &SAMPLE}));

hp_tensor window_unfold(hp_ctx *c, hp_tensor x, const sliding_window *w) {
    return op_apply(c, &unfold_op, w, &x, 1);
}
