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
