/* The reference batch norm. With n = (x - mean) * scale and means over a channel, the gradient of x
 * is weight * scale * (grad - mean(grad) - n * mean(grad * n)). */
#include "kernels/float64/real.h"
#include "kernels/nn/norm.h"

static int64_t index_of(const batch_norm_arguments *a, int64_t channel, int64_t number) {
    return batch_norm_offset(a, number / a->spatial_size, channel) + number % a->spatial_size;
}

static double weight_of(const batch_norm_arguments *a, int64_t channel) {
    return a->weight ? ((const real *)a->weight)[channel] : 1;
}

void KERNEL(batch_norm)(const void *arguments, piece part) {
    const batch_norm_arguments *a = arguments;
    const real *x = a->x;
    int64_t count = a->batch * a->spatial_size;
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < count; i++)
            mean += x[index_of(a, channel, i)] / (double)count;
        for (int64_t i = 0; i < count; i++)
            variance += pow(x[index_of(a, channel, i)] - mean, 2) / (double)count;
        ((real *)a->means)[channel] = (real)mean;
        ((real *)a->variances)[channel] = (real)variance;
        double factor = weight_of(a, channel) / sqrt(variance + a->epsilon);
        double bias = a->bias ? ((const real *)a->bias)[channel] : 0;
        for (int64_t i = 0; i < count; i++) {
            int64_t at = index_of(a, channel, i);
            ((real *)a->out)[at] = (real)((x[at] - mean) * factor + bias);
        }
    }
}

void KERNEL(batch_norm_backward)(const void *arguments, piece part) {
    const batch_norm_arguments *a = arguments;
    const real *x = a->x;
    const real *grad = a->grad;
    int64_t count = a->batch * a->spatial_size;
    for (int64_t channel = part.begin; channel < part.end; channel++) {
        double mean = ((const real *)a->means)[channel];
        double scale = 1 / sqrt(((const real *)a->variances)[channel] + a->epsilon);
        double sum_grad = 0;
        double sum_grad_n = 0;
        for (int64_t i = 0; i < count; i++) {
            int64_t at = index_of(a, channel, i);
            sum_grad += grad[at];
            sum_grad_n += grad[at] * (x[at] - mean) * scale;
        }
        ((real *)a->weight_grad)[channel] = (real)sum_grad_n;
        ((real *)a->bias_grad)[channel] = (real)sum_grad;
        for (int64_t i = 0; i < count; i++) {
            int64_t at = index_of(a, channel, i);
            double expected = (sum_grad + (x[at] - mean) * scale * sum_grad_n) / (double)count;
            ((real *)a->out)[at] = (real)(weight_of(a, channel) * scale * (grad[at] - expected));
        }
    }
}
