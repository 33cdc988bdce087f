/* The vector random fills and dropout. */
#include "kernels/math/random.h"
#include "kernels/vector/draw.h"

void KERNEL(random_fill)(const void *arguments, piece part) {
    const random_arguments a = *(const random_arguments *)arguments;
    for (int64_t i = part.begin; i < part.end; i += LANES) {
        random_words bits = vec_random_bits(a.key, (uint64_t)(i + a.shift), 1);
        vec z = a.normal ? vec_draw_normal(bits) : vec_draw_uniform(bits.low);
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
