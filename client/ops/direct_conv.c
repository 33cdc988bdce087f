/* The image's gradient is the same convolution with the weight turned round. The weight's has a
 * kernel of its own. */
#include "ops/direct_conv.h"

#include "autograd/builtin/builtin.h"
#include "kernels/family.h"

enum { X, WEIGHT, GRAD = WEIGHT };
enum { BATCH, CHANNEL, IMAGE_RANK = 4 };

/* A smaller plane fills too little of a vector, and a larger weight does not stay in cache. */
enum { FEWEST_PLACES = 8, LARGEST_WEIGHT = 1 << 18 };

/* Threads take whole images, so a few large ones would leave some idle. */
enum { LARGE_IMAGE = 4096, FEWEST_LARGE_IMAGES = 8 };

static conv_arguments describe(hp_ctx *c, const window *w, const tensor *x, const tensor *out) {
    conv_arguments a = {.x = tensor_host_data(c, x),
                        .out = tensor_host_data(c, out),
                        .inputs = x->shape.sizes[CHANNEL]};
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        a.axes[axis] = (conv_axis){.image = w->image[axis],
                                   .places = w->places[axis],
                                   .size = w->size[axis],
                                   .dilation = w->dilation[axis],
                                   .before = w->before[axis]};
    return a;
}

static bool is_turned(const op_call *call) {
    return *(const bool *)call->op->family;
}

static bool infer(hp_ctx *c, op_call *call) {
    const window *w = call->attributes;
    const tensor *x = call->inputs[X];
    int64_t outputs = call->inputs[WEIGHT]->shape.sizes[is_turned(call)];
    return op_add_output(
        c, call, x->dtype,
        &(shape){.rank = IMAGE_RANK,
                 .sizes = {x->shape.sizes[BATCH], outputs, w->places[0], w->places[1]}});
}

static bool kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    conv_arguments a = describe(c, call->attributes, call->inputs[X], out);
    int64_t taps = conv_taps(&a);
    bool turns = is_turned(call);
    a.outputs = out->shape.sizes[CHANNEL];
    a.weight = (const char *)tensor_host_data(c, call->inputs[WEIGHT]) +
               (turns ? (size_t)(taps - 1) * dtype_size(out->dtype) : 0);
    a.output_stride = turns ? taps : a.inputs * taps;
    a.input_stride = turns ? a.outputs * taps : taps;
    a.tap_stride = turns ? -1 : 1;
    return pool_run(
        c, &(pool_work){.task = kernels_for(c, out->dtype)->conv,
                        .arguments = &a,
                        .count = out->shape.sizes[BATCH],
                        .grain = conv_images_per_piece(&a),
                        .scratch_bytes = (size_t)conv_scratch_elements(&a, 1) * sizeof(float)});
}

OP_DEFINE_UNLISTED(conv_image_grad, sizeof(window), .infer = infer, .kernel = kernel,
                   .dense = OP_ALL, .family = &(const bool){true});

static bool weight_grad_infer(hp_ctx *c, op_call *call) {
    const window *w = call->attributes;
    const tensor *x = call->inputs[X];
    int64_t outputs = call->inputs[GRAD]->shape.sizes[CHANNEL];
    return op_add_output(
        c, call, x->dtype,
        &(shape){.rank = IMAGE_RANK,
                 .sizes = {outputs, x->shape.sizes[CHANNEL], w->size[0], w->size[1]}});
}

/* Each piece of the batch gives its share, and those are summed. */
static bool weight_grad_kernel(hp_ctx *c, const op_call *call) {
    const tensor *out = call->outputs[0];
    const kernel_family *kernels = kernels_for(c, out->dtype);
    conv_arguments a = describe(c, call->attributes, call->inputs[X], out);
    int64_t batch = call->inputs[X]->shape.sizes[BATCH];
    int64_t images = min_i64(conv_images_per_piece(&a), batch);
    int64_t pieces = divide_up(batch, images);
    a.outputs = out->shape.sizes[0];
    a.grad = tensor_host_data(c, call->inputs[GRAD]);
    a.out = memory_allocate(c, (size_t)pieces * tensor_bytes(out));
    bool done =
        a.out &&
        pool_run(c, &(pool_work){.task = kernels->conv_weight_grad,
                                 .arguments = &a,
                                 .count = batch,
                                 .grain = images,
                                 .scratch_bytes =
                                     (size_t)conv_scratch_elements(&a, images) * sizeof(float)});
    if (done)
        pool_for(c, kernels->sum,
                 &(sum_arguments){.x = a.out,
                                  .out = tensor_host_data(c, out),
                                  .length = pieces,
                                  .inner = tensor_count(out)},
                 tensor_count(out), POOL_GRAIN);
    memory_free(c, a.out);
    return done;
}

OP_DEFINE_UNLISTED(conv_weight_grad, sizeof(window), .infer = weight_grad_infer,
                   .kernel = weight_grad_kernel, .dense = OP_ALL);

static int64_t reach_of(const window *w, int axis) {
    return (w->size[axis] - 1) * w->dilation[axis];
}

static void backward(hp_ctx *c, op_gradients *g) {
    const window *w = g->attributes;
    window back = *w;
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        back.image[axis] = w->places[axis];
        back.places[axis] = w->image[axis];
        back.before[axis] = reach_of(w, axis) - w->before[axis];
    }
    if (g->needed[X])
        g->results[X] =
            op_apply(c, &conv_image_grad_op, &back, HP_TENSORS(g->grads[0], g->inputs[WEIGHT]));
    if (g->needed[WEIGHT])
        g->results[WEIGHT] = op_apply_out(c, g->grad_buffers[WEIGHT], &conv_weight_grad_op, w,
                                          HP_TENSORS(g->inputs[X], g->grads[0]));
}

static hp_tensor unfused(hp_ctx *c, const void *w, const hp_tensor *inputs) {
    return window_convolve(c, inputs[X], inputs[WEIGHT], w, 1);
}

static int64_t work(const op_call *call) {
    return 2 * shape_count_between(&call->inputs[WEIGHT]->shape, CHANNEL, IMAGE_RANK);
}

#define SAVED (OP_INPUT(X) | OP_INPUT(WEIGHT))

OP_DEFINE_UNLISTED(direct_conv, sizeof(window), .infer = infer, .kernel = kernel, .dense = OP_ALL,
                   .is_costly = true, .work = work, .backward = backward, .unfused = unfused,
                   .saves = {SAVED, SAVED}, .family = &(const bool){false});

static bool suits_shapes(const shape *x, const shape *weight, const window *w) {
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (w->stride[axis] != 1 || w->before[axis] > reach_of(w, axis) ||
            reach_of(w, axis) > 2 * w->places[axis])
            return false;
    int64_t places = w->places[0] * w->places[1];
    return shape_count(x) > 0 && shape_count(weight) > 0 && shape_count(weight) <= LARGEST_WEIGHT &&
           w->size[0] * w->size[1] > 1 && places >= FEWEST_PLACES &&
           (x->sizes[BATCH] >= FEWEST_LARGE_IMAGES || places < LARGE_IMAGE);
}

bool direct_conv_suits(hp_ctx *c, hp_tensor x, hp_tensor weight, const window *w) {
    spec image = op_spec_of(c, x);
    spec filters = op_spec_of(c, weight);
    return op_is_plain_tensor(c, x) && op_is_plain_tensor(c, weight) && !c->mode.autocast_enabled &&
           image.dtype == HP_FLOAT32 && filters.dtype == HP_FLOAT32 &&
           kernels_for(c, HP_FLOAT32)->is_vector && suits_shapes(&image.shape, &filters.shape, w);
}

hp_tensor direct_conv_apply(hp_ctx *c, hp_tensor x, hp_tensor weight, const window *w) {
    return op_apply(c, &direct_conv_op, w, HP_TENSORS(x, weight));
}
