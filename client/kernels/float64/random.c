/* The reference random fills and dropout. */
#include "kernels/math/random.h"
#include "kernels/float64/real.h"

/* A uniform number strictly between -1 and 1, from the top bits of a word. */
static double symmetric(uint32_t word) {
    double steps = 1 << RANDOM_BITS;
    return (2.0 * (word >> (32 - RANDOM_BITS)) + 1 - steps) / steps;
}

void KERNEL(random_fill)(const void *arguments, piece part) {
    const random_arguments *a = arguments;
    real *out = a->out;
    for (int64_t i = part.begin; i < part.end; i++) {
        uint64_t bits = random_bits(a->key, (uint64_t)(i + a->shift));
        double z = symmetric((uint32_t)bits);
        if (a->normal) { /* the Box-Muller transform, over half a circle */
            double radius = sqrt(-2 * log(fabs(symmetric((uint32_t)(bits >> 32)))));
            z = radius * sin(M_PI_2 * z);
        }
        out[i] = (real)(a->center + a->spread * z);
    }
}

void KERNEL(dropout)(const void *arguments, piece part) {
    const dropout_arguments *a = arguments;
    const real *x = a->x;
    real *out = a->out;
    for (int64_t i = part.begin; i < part.end; i++)
        out[i] = (real)(x[i] * dropout_factor(&a->mask, i + a->shift));
}
