/* The reference layer norm and RMS norm. */
#include "kernels/nn/norm.h"
#include "kernels/float64/real.h"

static double element_or(const void *optional, int64_t index, double otherwise) {
    return optional ? ((const real *)optional)[index] : otherwise;
}

void KERNEL(norm)(const void *arguments, piece part) {
    const norm_arguments *a = arguments;
    double width = (double)a->width;
    for (int64_t row = part.begin; row < part.end; row++) {
        const real *x = (const real *)a->x + row * a->width;
        real *out = (real *)a->out + row * a->width;
        real *moments = (real *)a->moments + 2 * row;
        double mean = 0;
        for (int64_t i = 0; a->centered && i < a->width; i++)
            mean += x[i] / width;
        double variance = 0;
        for (int64_t i = 0; i < a->width; i++)
            variance += (x[i] - mean) * (x[i] - mean) / width;
        double scale = 1 / sqrt(variance + a->epsilon);
        for (int64_t i = 0; i < a->width; i++)
            out[i] = (real)((x[i] - mean) * scale * element_or(a->weight, i, 1) +
                            element_or(a->bias, i, 0));
        moments[0] = (real)mean;
        moments[1] = (real)scale;
    }
}

/* With n the normalized row and g = grad * weight: dx = scale * (g - mean(g) - n * mean(g * n)). */
static void backward_row(const norm_arguments *a, int64_t row, real *weight_grad, real *bias_grad) {
    const real *x = (const real *)a->x + row * a->width;
    const real *grad = (const real *)a->grad + row * a->width;
    double mean = ((const real *)a->moments)[2 * row];
    double scale = ((const real *)a->moments)[2 * row + 1];
    double mean_g = 0;
    double mean_gn = 0;
    for (int64_t i = 0; i < a->width; i++) {
        double n = (x[i] - mean) * scale;
        double g = grad[i] * element_or(a->weight, i, 1);
        mean_g += a->centered ? g / (double)a->width : 0;
        mean_gn += g * n / (double)a->width;
        weight_grad[i] += (real)(grad[i] * n);
        bias_grad[i] += grad[i];
    }
    real *out = (real *)a->out + row * a->width;
    for (int64_t i = 0; i < a->width; i++) {
        double n = (x[i] - mean) * scale;
        out[i] = (real)(scale * (grad[i] * element_or(a->weight, i, 1) - mean_g - n * mean_gn));
    }
}

void KERNEL(norm_backward)(const void *arguments, piece part) {
    const norm_arguments *a = arguments;
    int64_t offset = part.begin / NORM_ROWS_PER_PIECE * a->width;
    real *weight_grad = (real *)a->weight_partials + offset;
    real *bias_grad = (real *)a->bias_partials + offset;
    for (int64_t i = 0; i < a->width; i++) {
        weight_grad[i] = 0;
        bias_grad[i] = 0;
    }
    for (int64_t row = part.begin; row < part.end; row++)
        backward_row(a, row, weight_grad, bias_grad);
}
