/* The reference softmax cross-entropy against class indices. */
#include "kernels/float64/real.h"
#include "kernels/nn/softmax.h"

void KERNEL(cross_entropy)(const void *arguments, piece part) {
    const cross_entropy_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const real *logits = (const real *)a->logits + row * a->classes;
        real *stats = (real *)a->stats + 2 * row;
        softmax_stats found = softmax_stats_of(logits, a->classes);
        stats[0] = (real)found.largest;
        stats[1] = (real)found.log_total;
        int64_t target = cross_entropy_column(a, row);
        ((real *)a->out)[row] =
            target < 0 ? 0 : (real)(found.largest - logits[target] + found.log_total);
    }
}

void KERNEL(cross_entropy_backward)(const void *arguments, piece part) {
    const cross_entropy_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const real *logits = (const real *)a->logits + row * a->classes;
        const real *stats = (const real *)a->stats + 2 * row;
        real *out = (real *)a->out + row * a->classes;
        double grad = ((const real *)a->grad)[row];
        bool is_ignored = a->targets[row] == a->ignore_index;
        int64_t target = cross_entropy_column(a, row);
        for (int64_t i = 0; i < a->classes; i++) {
            double probability = exp((double)logits[i] - stats[0] - stats[1]);
            out[i] = is_ignored ? 0 : (real)(grad * (probability - (i == target)));
        }
    }
}
