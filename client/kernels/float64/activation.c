/* The reference SiLU and GELU: x * sigmoid(x * (linear + cubic * x^2)). */
#include "kernels/nn/activation.h"
#include "kernels/float64/real.h"

static double sigmoid_of(double x, activation_form form) {
    double slope = form.cubic == 0 ? form.linear : form.linear + form.cubic * x * x;
    return 1 / (1 + exp(-x * slope));
}

void KERNEL(activation)(const void *arguments, piece part) {
    const activation_arguments *a = arguments;
    const real *x = a->x;
    const real *factor = a->factor;
    real *out = a->out;
    for (int64_t i = part.begin; i < part.end; i++) {
        real activated = (real)(x[i] * sigmoid_of(x[i], a->form));
        out[i] = factor ? activated * factor[i] : activated;
    }
}

void KERNEL(activation_backward)(const void *arguments, piece part) {
    const activation_arguments *a = arguments;
    const real *grads = a->grad;
    const real *factor = a->factor;
    real *out = a->out;
    for (int64_t i = part.begin; i < part.end; i++) {
        double x = ((const real *)a->x)[i];
        double s = sigmoid_of(x, a->form);
        double inner_slope = a->form.linear + 3 * a->form.cubic * x * x;
        real grad = factor ? grads[i] * factor[i] : grads[i];
        if (factor)
            ((real *)a->factor_grad)[i] = grads[i] * (real)(x * s);
        out[i] = (real)(grad * (s + x * s * (1 - s) * inner_slope));
    }
}
