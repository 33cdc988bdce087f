/* The reference exact sum of squares, one at a time. A double holds a float's square exactly. */
#include "kernels/math/squares.h"
#include "kernels/float64/real.h"

void KERNEL(squares)(const void *arguments, piece part) {
    const squares_arguments *a = arguments;
    for (int64_t i = part.begin; i < part.end; i++) {
        float x = (float)((const real *)a->x)[i];
        if (!isfinite(x))
            a->sum->not_finite++;
        else if (isnormal(x))
            exact_sum_add(a->sum, (double)x * x);
    }
}
