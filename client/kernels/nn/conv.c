/* Launches direct convolution. A thread takes whole images. */
#include "kernels/nn/conv.h"

#include "kernels/family.h"
#include "kernels/math/reduction.h"
#include "runtime/memory.h"

static conv_arguments describe(const conv_shape *sizes, const float *x) {
    const sliding_window *w = sizes->window;
    conv_arguments a = {
        .x = x, .in_channels = sizes->in_channels, .out_channels = sizes->out_channels};
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        a.axes[axis] = (conv_axis){.in_size = w->in_size[axis],
                                   .out_size = w->out_size[axis],
                                   .size = w->size[axis],
                                   .dilation = w->dilation[axis],
                                   .padding = w->padding[axis]};
    return a;
}

bool kernel_conv(hp_ctx *c, const conv_shape *sizes, const float *x, const float *weight,
                 bool is_transposed, float *out) {
    conv_arguments a = describe(sizes, x);
    int64_t taps = conv_taps(&a);
    a.out = out;
    a.weight = is_transposed ? weight + taps - 1 : weight;
    a.out_channel_stride = is_transposed ? taps : a.in_channels * taps;
    a.in_channel_stride = is_transposed ? a.out_channels * taps : taps;
    a.tap_stride = is_transposed ? -1 : 1;
    pool_work work = {
        .task = kernels_for(c, HP_FLOAT32)->conv,
        .arguments = &a,
        .count = sizes->batch,
        .grain = conv_images_per_piece(&a),
        .scratch_bytes = (size_t)conv_scratch_elements(&a, 1) * sizeof(float),
    };
    return pool_run(c, &work);
}

bool kernel_conv_weight_grad(hp_ctx *c, const conv_shape *sizes, const float *x, const float *grad,
                             float *out) {
    conv_arguments a = describe(sizes, x);
    int64_t images = min_i64(conv_images_per_piece(&a), sizes->batch);
    int64_t pieces = divide_up(sizes->batch, images);
    int64_t count = a.out_channels * a.in_channels * conv_taps(&a);
    float *partials = memory_allocate(c, (size_t)(pieces * count) * sizeof *partials);
    if (!partials)
        return false;
    a.grad = grad;
    a.out = partials;
    pool_work work = {
        .task = kernels_for(c, HP_FLOAT32)->conv_weight_grad,
        .arguments = &a,
        .count = sizes->batch,
        .grain = images,
        .scratch_bytes = (size_t)conv_scratch_elements(&a, images) * sizeof(float),
    };
    bool is_done = pool_run(c, &work);
    if (is_done)
        kernel_sum_partials(c, HP_FLOAT32, partials, out, pieces, count);
    memory_free(c, partials);
    return is_done;
}
