/* The exact sum of squares, one at a time. Each element is rounded to float32 first. */
#include "kernels/math/squares.h"

#include <float.h>

#include "kernels/float64/real.h"

void KERNEL(squares)(const void *arguments, piece part) {
    const squares_arguments *a = arguments;
    for (int64_t i = part.begin; i < part.end; i++) {
        float x = fabsf((float)((const real *)a->x)[i]);
        a->sum->not_finite += !isfinite(x);
        if (!isnormal(x))
            continue;
        int exponent;
        uint64_t mantissa = (uint64_t)(frexpf(x, &exponent) * (1 << FLT_MANT_DIG));
        exact_sum_add(a->sum, (__uint128_t)mantissa * mantissa,
                      2 * (exponent - FLT_MANT_DIG) - EXACT_LOWEST_EXPONENT);
    }
}
