/* The reference direct convolution, one multiplication at a time. */
#include "kernels/nn/conv.h"
#include "kernels/float64/real.h"

static int64_t count_positions(const conv_arguments *a) {
    return a->axes[0].out_size * a->axes[1].out_size;
}

/* The pixel of an image's channel that a tap sees at an output position, or 0 in the padding. */
static double seen(const conv_arguments *a, int64_t image, int64_t input, int64_t position,
                   int64_t tap) {
    const conv_axis down = a->axes[0];
    const conv_axis across = a->axes[1];
    int64_t row = position / across.out_size + tap / across.size * down.dilation - down.padding;
    int64_t column =
        position % across.out_size + tap % across.size * across.dilation - across.padding;
    if (row < 0 || row >= down.in_size || column < 0 || column >= across.in_size)
        return 0;
    return (
        (const real *)a
            ->x)[((image * a->in_channels + input) * down.in_size + row) * across.in_size + column];
}

void KERNEL(conv)(const void *arguments, piece part) {
    const conv_arguments *a = arguments;
    int64_t positions = count_positions(a);
    for (int64_t i = part.begin * a->out_channels * positions;
         i < part.end * a->out_channels * positions; i++) {
        const real *filter =
            (const real *)a->weight + i / positions % a->out_channels * a->out_channel_stride;
        double sum = 0;
        for (int64_t input = 0; input < a->in_channels; input++)
            for (int64_t tap = 0; tap < conv_taps(a); tap++)
                sum += filter[input * a->in_channel_stride + tap * a->tap_stride] *
                       seen(a, i / positions / a->out_channels, input, i % positions, tap);
        ((real *)a->out)[i] = (real)sum;
    }
}

void KERNEL(conv_weight_grad)(const void *arguments, piece part) {
    const conv_arguments *a = arguments;
    int64_t positions = count_positions(a);
    int64_t taps = conv_taps(a);
    int64_t count = a->out_channels * a->in_channels * taps;
    real *partial = (real *)a->out + part.begin / conv_images_per_piece(a) * count;
    for (int64_t i = 0; i < count; i++) {
        double sum = 0;
        for (int64_t image = part.begin; image < part.end; image++) {
            const real *grad = (const real *)a->grad +
                               (image * a->out_channels + i / taps / a->in_channels) * positions;
            for (int64_t position = 0; position < positions; position++)
                sum +=
                    grad[position] * seen(a, image, i / taps % a->in_channels, position, i % taps);
        }
        partial[i] = (real)sum;
    }
}
