/* The vector softmax cross-entropy against class indices. The probabilities are never stored. */
#include "kernels/nn/softmax.h"
#include "kernels/vector/functions.h"

void KERNEL(cross_entropy)(const void *arguments, piece part) {
    const cross_entropy_arguments a = *(const cross_entropy_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *logits = (const float *)a.logits + row * a.classes;
        float *stats = (float *)a.stats + 2 * row;
        float largest = vec_largest_of(logits, a.classes);
        stats[0] = largest;
        stats[1] = logf(vec_total_exp_of(logits, a.classes, largest));
        int64_t target = cross_entropy_column(&a, row);
        ((float *)a.out)[row] = target < 0 ? 0 : largest - logits[target] + stats[1];
    }
}

void KERNEL(cross_entropy_backward)(const void *arguments, piece part) {
    const cross_entropy_arguments a = *(const cross_entropy_arguments *)arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const float *logits = (const float *)a.logits + row * a.classes;
        float *out = (float *)a.out + row * a.classes;
        if (a.targets[row] == a.ignore_index) {
            memset(out, 0, (size_t)a.classes * sizeof *out);
            continue;
        }
        float largest = ((const float *)a.stats)[2 * row];
        float log_total = ((const float *)a.stats)[2 * row + 1];
        float grad = ((const float *)a.grad)[row];
        for (int64_t i = 0; i < a.classes; i += LANES)
            vec_store(out + i,
                      vec_exp(vec_load(logits + i, a.classes - i) - largest - log_total) * grad,
                      a.classes - i);
        int64_t target = cross_entropy_column(&a, row);
        if (target >= 0)
            out[target] -= grad;
    }
}
