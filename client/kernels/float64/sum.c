/* The reference sum along a dimension. */
#include "kernels/float64/real.h"
#include "kernels/math/reduction.h"

void KERNEL(sum)(const void *arguments, piece part) {
    const sum_arguments *a = arguments;
    for (int64_t i = part.begin; i < part.end; i++) {
        const real *first = (const real *)a->x + i / a->inner * a->length * a->inner + i % a->inner;
        double total = 0;
        for (int64_t k = 0; k < a->length; k++)
            total += first[k * a->inner];
        ((real *)a->out)[i] = (real)total;
    }
}
