/* The reference softmax cross-entropy against class indices. */
#include "kernels/float64/scores.h"
#include "kernels/nn/softmax.h"

static cross_entropy_partial merge(cross_entropy_partial a, cross_entropy_partial b) {
    double largest = fmax(a.largest, b.largest);
    return (cross_entropy_partial){.largest = largest,
                                   .total = a.total * exp(a.largest - largest) +
                                            b.total * exp(b.largest - largest),
                                   .target_logit = a.target_logit + b.target_logit};
}

void KERNEL(cross_entropy_partials)(const void *arguments, piece part) {
    const cross_entropy_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const real *logits = (const real *)a->logits + row * (a->classes + a->logits_gap);
        int64_t target = cross_entropy_column(a, row);
        cross_entropy_partial own = {.largest = LOWEST_REAL,
                                     .target_logit =
                                         target < 0 ? 0 : softcap_of(logits[target], a->softcap)};
        for (int64_t i = 0; i < a->classes; i++)
            own.largest = fmax(own.largest, softcap_of(logits[i], a->softcap));
        for (int64_t i = 0; i < a->classes; i++)
            own.total += exp(softcap_of(logits[i], a->softcap) - own.largest);
        a->partials[row] = a->continues ? merge(a->partials[row], own) : own;
    }
}

void KERNEL(cross_entropy_losses)(const void *arguments, piece part) {
    const cross_entropy_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        cross_entropy_partial all = a->partials[row];
        for (int64_t shard = 1; shard < a->shards; shard++)
            all = merge(all, a->partials[shard * a->rows + row]);
        double loss = all.largest - all.target_logit + log(all.total);
        ((real *)a->stats)[2 * row] = (real)all.largest;
        ((real *)a->stats)[2 * row + 1] = (real)all.total;
        ((real *)a->out)[row] = a->targets[row] == a->ignore_index ? 0 : (real)loss;
    }
}

void KERNEL(cross_entropy_backward)(const void *arguments, piece part) {
    const cross_entropy_arguments *a = arguments;
    for (int64_t row = part.begin; row < part.end; row++) {
        const real *logits = (const real *)a->logits + row * (a->classes + a->logits_gap);
        const real *stats = (const real *)a->stats + 2 * row;
        real *out = (real *)a->out + row * a->classes;
        double grad = ((const real *)a->grad)[row];
        bool is_ignored = a->targets[row] == a->ignore_index;
        int64_t target = cross_entropy_column(a, row);
        for (int64_t i = 0; i < a->classes; i++) {
            double logit = softcap_of(logits[i], a->softcap);
            double slope = exp(logit - stats[0]) / stats[1] - (i == target);
            out[i] = is_ignored ? 0 : (real)(grad * slope * softcap_slope(logit, a->softcap));
        }
    }
}
