/* What the plain kernels share. They compute in double, and store `real`. */
#pragma once

#include <math.h>

#include "kernels/family.h"
#include "runtime/threefry.h"

typedef REAL real;

/* What dropout multiplies the element at `position` by. */
static inline double dropout_factor(const dropout_mask *mask, int64_t position) {
    if (mask->threshold == 0)
        return 1;
    return (uint32_t)random_bits(mask->key, (uint64_t)position) < mask->threshold ? 0 : mask->scale;
}

/* What a softmax divides by, in a form that cannot overflow. */
typedef struct row_moments {
    double largest;
    double log_total; /* of e^(x - largest) */
} row_moments;

static inline row_moments moments_of(const real *x, int64_t count) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, x[i]);
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += exp(x[i] - largest);
    return (row_moments){.largest = largest, .log_total = log(total)};
}
