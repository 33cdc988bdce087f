/* Batch norm, a channel at a time. Short runs are added in float and the runs in double. The
 * formula is beside the plain kernel. */
#include "kernels/vector/vec.h"

enum { RUN = 64 * LANES };

typedef struct sums {
    double of_y;
    double of_products;
} sums;

/* Over a channel, of y - y_center, and of that times x - x_center. */
static sums add_up(const channel_norm_arguments *a, int64_t channel, const float *y, float y_center,
                   float x_center) {
    const float *x = a->x;
    sums found = {0};
    for (int64_t sample = 0; sample < a->batch; sample++) {
        int64_t first = channel_norm_offset(a, sample, channel);
        for (int64_t start = first; start < first + a->places; start += RUN) {
            int64_t end = min_i64(start + RUN, first + a->places);
            vec of_y = {0};
            vec of_products = {0};
            for (int64_t i = start; i < end; i += LANES) {
                vec term = vec_first(vec_load(y + i, end - i) - y_center, end - i, 0);
                of_y += term;
                of_products = vec_fma(term, vec_load(x + i, end - i) - x_center, of_products);
            }
            found.of_y += vec_total(of_y);
            found.of_products += vec_total(of_products);
        }
    }
    return found;
}

/* out = (x - center) * slope + offset, and in backward + grad * factor. */
typedef struct line {
    float center;
    float slope;
    float offset;
    float factor;
} line;

static void write_channel(const channel_norm_arguments *a, int64_t channel, line by) {
    const float *x = a->x;
    const float *grad = a->grad;
    float *out = a->out;
    for (int64_t sample = 0; sample < a->batch; sample++) {
        int64_t end = channel_norm_offset(a, sample, channel) + a->places;
        for (int64_t i = end - a->places; i < end; i += LANES) {
            vec y =
                vec_fma(vec_load(x + i, end - i) - by.center, vec_of(by.slope), vec_of(by.offset));
            if (grad)
                y = vec_fma(vec_load(grad + i, end - i), vec_of(by.factor), y);
            vec_store(out + i, y, end - i);
        }
    }
}

static double scale_of(const channel_norm_arguments *a, int64_t channel) {
    return 1 / sqrt(((const float *)a->variances)[channel] + a->epsilon);
}

static double weight_of(const channel_norm_arguments *a, int64_t channel) {
    return a->weight ? ((const float *)a->weight)[channel] : 1;
}

void KERNEL(channel_norm)(const void *arguments, piece part) {
    const channel_norm_arguments *a = arguments;
    double count = (double)(a->batch * a->places);
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        float mean = (float)(add_up(a, channel, a->x, 0, 0).of_y / count);
        ((float *)a->means)[channel] = mean;
        ((float *)a->variances)[channel] =
            (float)(add_up(a, channel, a->x, mean, mean).of_products / count);
        write_channel(a, channel,
                      (line){.center = mean,
                             .slope = (float)(weight_of(a, channel) * scale_of(a, channel)),
                             .offset = a->bias ? ((const float *)a->bias)[channel] : 0});
    }
}

void KERNEL(channel_norm_backward)(const void *arguments, piece part) {
    const channel_norm_arguments *a = arguments;
    double count = (double)(a->batch * a->places);
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        float mean = ((const float *)a->means)[channel];
        double scale = scale_of(a, channel);
        double factor = weight_of(a, channel) * scale;
        sums found = add_up(a, channel, a->grad, 0, mean);
        ((float *)a->weight_grad)[channel] = (float)(found.of_products * scale);
        ((float *)a->bias_grad)[channel] = (float)found.of_y;
        write_channel(a, channel,
                      (line){.center = mean,
                             .slope = (float)(-factor * scale * scale * found.of_products / count),
                             .offset = (float)(-factor * found.of_y / count),
                             .factor = (float)factor});
    }
}
