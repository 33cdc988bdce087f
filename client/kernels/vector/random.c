/* The vector random fills and dropout. */
#include "kernels/math/random.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/threefry.h"
#include "kernels/vector/trigonometry.h"

/* Uniform numbers strictly between -1 and 1, from the top bits of each word. */
VEC_INLINE vec symmetric(uvec word) {
    const int32_t steps = 1 << RANDOM_BITS;
    ivec odd = 2 * (ivec)(word >> (32 - RANDOM_BITS)) + 1 - steps;
    return __builtin_convertvector(odd, vec) * (1 / (float)steps);
}

void KERNEL(random_fill)(const void *arguments, piece part) {
    const random_arguments a = *(const random_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        random_words bits = vec_random_bits(a.key, (uint64_t)(i + a.shift), 1);
        vec z = symmetric(bits.low);
        if (a.normal) /* the Box-Muller transform, over half a circle */
            z = vec_sqrt(-2 * vec_log(vec_abs(symmetric(bits.high)))) *
                vec_sin_near_zero((float)M_PI_2 * z);
        vec_store((float *)a.out + i, vec_fma(z, vec_of((float)a.spread), vec_of((float)a.center)),
                  part.end - i);
    }
}

void KERNEL(dropout)(const void *arguments, piece part) {
    const dropout_arguments a = *(const dropout_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        vec x = vec_load((const float *)a.x + i, part.end - i);
        vec_store((float *)a.out + i, x * vec_dropout_factor(&a.mask, i + a.shift, 1),
                  part.end - i);
    }
}
