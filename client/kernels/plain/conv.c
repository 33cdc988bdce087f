/* A convolution, one product at a time. */
#include "kernels/plain/real.h"

static int64_t count_places(const conv_arguments *a) {
    return a->axes[0].places * a->axes[1].places;
}

/* What a tap sees of an image's channel at a place. */
static double seen(const conv_arguments *a, int64_t image, int64_t input, int64_t place,
                   int64_t tap) {
    const conv_axis down = a->axes[0];
    const conv_axis across = a->axes[1];
    int64_t row = place / across.places + tap / across.size * down.dilation - down.before;
    int64_t column = place % across.places + tap % across.size * across.dilation - across.before;
    if (row < 0 || row >= down.image || column < 0 || column >= across.image)
        return 0;
    return ((const real *)
                a->x)[((image * a->inputs + input) * down.image + row) * across.image + column];
}

void KERNEL(conv)(const void *arguments, piece part) {
    const conv_arguments *a = arguments;
    int64_t places = count_places(a);
    for (int64_t i = part.begin * a->outputs * places; i < part.end * a->outputs * places; i++) {
        const real *filter = (const real *)a->weight + i / places % a->outputs * a->output_stride;
        double sum = 0;
        for (int64_t input = 0; input < a->inputs; input++)
            for (int64_t tap = 0; tap < conv_taps(a); tap++)
                sum += filter[input * a->input_stride + tap * a->tap_stride] *
                       seen(a, i / places / a->outputs, input, i % places, tap);
        ((real *)a->out)[i] = (real)sum;
    }
}

void KERNEL(conv_weight_grad)(const void *arguments, piece part) {
    const conv_arguments *a = arguments;
    int64_t places = count_places(a);
    int64_t taps = conv_taps(a);
    int64_t count = a->outputs * a->inputs * taps;
    real *share = (real *)a->out + part.begin / conv_images_per_piece(a) * count;
    for (int64_t i = 0; i < count; i++) {
        double sum = 0;
        for (int64_t image = part.begin; image < part.end; image++) {
            const real *grad =
                (const real *)a->grad + (image * a->outputs + i / taps / a->inputs) * places;
            for (int64_t place = 0; place < places; place++)
                sum += grad[place] * seen(a, image, i / taps % a->inputs, place, i % taps);
        }
        share[i] = (real)sum;
    }
}
