/* The vector batch norm, a channel at a time. The formula of backward is in float64/batch_norm.c.
 */
#include "kernels/nn/norm.h"
#include "kernels/vector/lane_sum.h"

typedef struct channel_sums {
    float of_y;
    float of_xy;
} channel_sums;

/* The sums over a channel of y - y_center, and of that times x - x_center. Each sample begins a new
 * run. */
static channel_sums sum_channel(const batch_norm_arguments *a, int64_t channel, const float *all_y,
                                float y_center, float x_center) {
    int64_t count = a->spatial_size;
    pairwise_sum of_y;
    pairwise_sum of_xy;
    pairwise_start(&of_y);
    pairwise_start(&of_xy);
    for (int64_t sample = 0; sample < a->batch; sample++) {
        const float *x = (const float *)a->x + batch_norm_offset(a, sample, channel);
        const float *y = all_y + batch_norm_offset(a, sample, channel);
        for (int64_t first = 0; first < count; first += SUM_RUN) {
            lane_sum run_y = {0};
            lane_sum run_xy = {0};
            FOR_EACH_VECTOR_OF_RUN (i, part, first, count) {
                int64_t left = count - i;
                vec term = vec_first(vec_load(y + i, left) - y_center, left, 0);
                vec factor = vec_first(vec_load(x + i, left) - x_center, left, 0);
                run_y.parts[part] += term;
                run_xy.parts[part] = vec_fma(term, factor, run_xy.parts[part]);
            }
            pairwise_add(&of_y, lane_sum_total(run_y));
            pairwise_add(&of_xy, lane_sum_total(run_xy));
        }
    }
    return (channel_sums){.of_y = pairwise_total(&of_y), .of_xy = pairwise_total(&of_xy)};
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

static float scale_of(const batch_norm_arguments *a, int64_t channel) {
    return 1 / sqrtf(((const float *)a->variances)[channel] + (float)a->epsilon);
}

static float weight_of(const batch_norm_arguments *a, int64_t channel) {
    return a->weight ? ((const float *)a->weight)[channel] : 1;
}

void KERNEL(batch_norm)(const void *arguments, piece part) {
    const batch_norm_arguments *a = arguments;
    float count = (float)(a->batch * a->spatial_size);
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        float mean = sum_channel(a, channel, a->x, 0, 0).of_y / count;
        ((float *)a->means)[channel] = mean;
        ((float *)a->variances)[channel] = sum_channel(a, channel, a->x, mean, mean).of_xy / count;
        write_channel(a, channel,
                      (channel_affine){.center = mean,
                                       .slope = weight_of(a, channel) * scale_of(a, channel),
                                       .offset = a->bias ? ((const float *)a->bias)[channel] : 0});
    }
}

void KERNEL(batch_norm_backward)(const void *arguments, piece part) {
    const batch_norm_arguments *a = arguments;
    float count = (float)(a->batch * a->spatial_size);
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        float mean = ((const float *)a->means)[channel];
        float scale = scale_of(a, channel);
        float factor = weight_of(a, channel) * scale;
        channel_sums found = sum_channel(a, channel, a->grad, 0, mean);
        float weight_grad = found.of_xy * scale;
        ((float *)a->weight_grad)[channel] = weight_grad;
        ((float *)a->bias_grad)[channel] = found.of_y;
        write_channel(a, channel,
                      (channel_affine){.center = mean,
                                       .slope = -factor * (weight_grad / count * scale),
                                       .offset = -factor * (found.of_y / count),
                                       .factor = factor});
    }
}
