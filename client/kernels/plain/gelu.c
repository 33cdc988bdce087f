/* GELU in its tanh approximation. */
#include "kernels/plain/real.h"

static const double ROOT_TWO_OVER_PI = 0.7978845608028654;
static const double CUBIC = 0.044715;

static double gate(double x) {
    return tanh(ROOT_TWO_OVER_PI * (x + CUBIC * x * x * x));
}

void KERNEL(gelu)(const void *arguments, piece part) {
    const activation_arguments *a = arguments;
    const real *x = a->x;
    real *out = a->out;
    for (int64_t i = part.begin; i < part.end; i++)
        out[i] = (real)(0.5 * x[i] * (1 + gate(x[i])));
}

void KERNEL(gelu_backward)(const void *arguments, piece part) {
    const activation_arguments *a = arguments;
    const real *grad = a->grad;
    real *out = a->out;
    for (int64_t i = part.begin; i < part.end; i++) {
        double x = ((const real *)a->x)[i];
        double t = gate(x);
        double inner_slope = ROOT_TWO_OVER_PI * (1 + 3 * CUBIC * x * x);
        out[i] = (real)(grad[i] * 0.5 * (1 + t + x * (1 - t * t) * inner_slope));
    }
}
