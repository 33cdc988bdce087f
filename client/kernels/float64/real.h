/* What the float64 kernels share. They are written for clarity, compute in double with libm, and
 * store `real`. That is double, except where the tests build them as the oracle of the float32
 * families. */
#pragma once

#include <math.h>

#include "kernels/family.h"
#include "kernels/math/random.h"
#include "runtime/threefry.h"

typedef REAL real;

/* What dropout multiplies the element at `position` by. */
static inline double dropout_factor(const dropout_mask *mask, int64_t position) {
    if (mask->threshold == 0)
        return 1;
    return (uint32_t)random_bits(mask->key, (uint64_t)position) < mask->threshold ? 0 : mask->scale;
}

/* A softmax's denominator, in a form that cannot overflow. */
typedef struct softmax_stats {
    double largest;
    double log_total; /* log(sum(e^(x - largest))) */
} softmax_stats;

static inline softmax_stats softmax_stats_of(const real *x, int64_t count) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, x[i]);
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += exp(x[i] - largest);
    return (softmax_stats){.largest = largest, .log_total = log(total)};
}
