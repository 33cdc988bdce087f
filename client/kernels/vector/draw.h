/* Turns random bits into uniform and normal numbers, for CPU and GPU kernels alike. */
#pragma once

#include "kernels/vector/threefry.h"
#include "kernels/vector/trigonometry.h"

/* Uniform numbers strictly between -1 and 1, from the top bits of each word. */
VEC_INLINE vec vec_draw_uniform(uvec word) {
    const int32_t steps = 1 << RANDOM_BITS;
    ivec odd = 2 * (ivec)(word >> (32 - RANDOM_BITS)) + 1 - steps;
    return vec_from_integers(odd) * (1 / (float)steps);
}

/* Standard normal numbers, by the Box-Muller transform over half a circle. */
VEC_INLINE vec vec_draw_normal(random_words bits) {
    return vec_sqrt(-2 * vec_log(vec_abs(vec_draw_uniform(bits.high)))) *
           vec_sin_near_zero(HALF_PI_HIGH * vec_draw_uniform(bits.low));
}
