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
static void backward_row(const norm_arguments *a, int64_t row) {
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
    }
    real *out = (real *)a->out + row * a->width;
    for (int64_t i = 0; i < a->width; i++) {
        double n = (x[i] - mean) * scale;
        out[i] = (real)(scale * (grad[i] * element_or(a->weight, i, 1) - mean_g - n * mean_gn));
    }
}

void KERNEL(norm_backward)(const void *arguments, piece part) {
    for (int64_t row = part.begin; row < part.end; row++)
        backward_row(arguments, row);
}

static void sum_column(const norm_arguments *a, interval rows, int64_t column) {
    double weight_grad = 0;
    double bias_grad = 0;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const real *moments = (const real *)a->moments + 2 * row;
        double x = ((const real *)a->x)[row * a->width + column];
        double grad = ((const real *)a->grad)[row * a->width + column];
        weight_grad += grad * (x - moments[0]) * moments[1];
        bias_grad += grad;
    }
    int64_t at = rows.begin / NORM_TILE_ROWS * a->width + column;
    if (a->weight_partials)
        ((real *)a->weight_partials)[at] = (real)weight_grad;
    if (a->bias_partials)
        ((real *)a->bias_partials)[at] = (real)bias_grad;
}

void KERNEL(norm_weight_grads)(const void *arguments, piece part) {
    for (int64_t number = part.begin; number < part.end; number++) {
        interval columns = norm_tile_columns(arguments, number);
        for (int64_t column = columns.begin; column < columns.end; column++)
            sum_column(arguments, norm_tile_rows(arguments, number), column);
    }
}
