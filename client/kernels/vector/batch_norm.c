/* The vector batch norm, a channel at a time. Short runs are added in float and their totals in
 * double. The formula of backward is in plain/batch_norm.c. */
#include "kernels/nn/norm.h"
#include "kernels/vector/vec.h"

enum { RUN = 64 * LANES };

typedef struct channel_sums {
    double of_y;
    double of_xy;
} channel_sums;

/* The sums over a channel of y - y_center, and of that times x - x_center. */
static channel_sums sum_channel(const batch_norm_arguments *a, int64_t channel, const float *y,
                                float y_center, float x_center) {
    const float *x = a->x;
    channel_sums found = {0};
    for (int64_t sample = 0; sample < a->batch; sample++) {
        int64_t first = batch_norm_offset(a, sample, channel);
        for (int64_t start = first; start < first + a->spatial_size; start += RUN) {
            int64_t end = min_i64(start + RUN, first + a->spatial_size);
            vec of_y = {0};
            vec of_xy = {0};
            for (int64_t i = start; i < end; i += LANES) {
                vec term = vec_first(vec_load(y + i, end - i) - y_center, end - i, 0);
                of_y += term;
                of_xy = vec_fma(term, vec_load(x + i, end - i) - x_center, of_xy);
            }
            found.of_y += vec_total(of_y);
            found.of_xy += vec_total(of_xy);
        }
    }
    return found;
}

/* out = (x - center) * slope + offset, and in backward + grad * factor. */
typedef struct channel_affine {
    float center;
    float slope;
    float offset;
    float factor;
} channel_affine;

static void write_channel(const batch_norm_arguments *a, int64_t channel, channel_affine by) {
    const float *x = a->x;
    const float *grad = a->grad;
    float *out = a->out;
    for (int64_t sample = 0; sample < a->batch; sample++) {
        int64_t end = batch_norm_offset(a, sample, channel) + a->spatial_size;
        for (int64_t i = end - a->spatial_size; i < end; i += LANES) {
            vec y =
                vec_fma(vec_load(x + i, end - i) - by.center, vec_of(by.slope), vec_of(by.offset));
            if (grad)
                y = vec_fma(vec_load(grad + i, end - i), vec_of(by.factor), y);
            vec_store(out + i, y, end - i);
        }
    }
}

static double scale_of(const batch_norm_arguments *a, int64_t channel) {
    return 1 / sqrt(((const float *)a->variances)[channel] + a->epsilon);
}

static double weight_of(const batch_norm_arguments *a, int64_t channel) {
    return a->weight ? ((const float *)a->weight)[channel] : 1;
}

void KERNEL(batch_norm)(const void *arguments, piece part) {
    const batch_norm_arguments *a = arguments;
    double count = (double)(a->batch * a->spatial_size);
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        float mean = (float)(sum_channel(a, channel, a->x, 0, 0).of_y / count);
        ((float *)a->means)[channel] = mean;
        ((float *)a->variances)[channel] =
            (float)(sum_channel(a, channel, a->x, mean, mean).of_xy / count);
        write_channel(
            a, channel,
            (channel_affine){.center = mean,
                             .slope = (float)(weight_of(a, channel) * scale_of(a, channel)),
                             .offset = a->bias ? ((const float *)a->bias)[channel] : 0});
    }
}

void KERNEL(batch_norm_backward)(const void *arguments, piece part) {
    const batch_norm_arguments *a = arguments;
    double count = (double)(a->batch * a->spatial_size);
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        float mean = ((const float *)a->means)[channel];
        double scale = scale_of(a, channel);
        double factor = weight_of(a, channel) * scale;
        channel_sums found = sum_channel(a, channel, a->grad, 0, mean);
        ((float *)a->weight_grad)[channel] = (float)(found.of_xy * scale);
        ((float *)a->bias_grad)[channel] = (float)found.of_y;
        write_channel(
            a, channel,
            (channel_affine){.center = mean,
                             .slope = (float)(-factor * scale * scale * found.of_xy / count),
                             .offset = (float)(-factor * found.of_y / count),
                             .factor = (float)factor});
    }
}
