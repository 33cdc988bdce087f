/* The reference softmax and log_softmax. */
#include "kernels/nn/softmax.h"
#include "kernels/float64/real.h"

void KERNEL(softmax)(const void *arguments, piece part) {
    const softmax_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const real *x = (const real *)a->x + row * a->width;
        real *out = (real *)a->out + row * a->width;
        softmax_stats stats = softmax_stats_of(x, a->width);
        for (int64_t i = 0; i < a->width; i++) {
            double log_probability = x[i] - stats.largest - stats.log_total;
            out[i] = (real)(a->takes_log ? log_probability : exp(log_probability));
        }
    }
}
