/* What the float64 kernels of attention and of the cross-entropy do to a score or a logit. */
#pragma once

#include <float.h>

#include "kernels/float64/real.h"

/* Where a search for the largest score starts. It is finite, so that minus infinity may be shifted
 * by it. */
#define LOWEST_REAL _Generic((real)0, float : -FLT_MAX, double : -DBL_MAX)

/* `x` under a soft cap. A cap of 0 is none. */
static inline double softcap_of(double x, double cap) {
    return cap == 0 ? x : cap * tanh(x / cap);
}

/* The derivative of softcap_of, from its result. */
static inline double softcap_slope(double capped, double cap) {
    return cap == 0 ? 1 : 1 - (capped / cap) * (capped / cap);
}
