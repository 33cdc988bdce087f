/* Random fills and dropout, with a thread for each element. */
#include "kernels/gpu/random_types.h"
#include "kernels/vector/draw.h"

/* The row-major position in the whole tensor of the local element `i`. */
DEVICE int64_t position_of(const random_place *place, int64_t i) {
    int64_t position = 0;
    int64_t stride = 1;
    NO_UNROLL
    for (int dimension = (int)place->rank - 1; dimension >= 0; dimension--) {
        random_stripe held = place->stripes[dimension];
        int64_t in_block = i % held.count;
        i /= held.count;
        position += stride * (i % held.blocks * held.block_length + held.start + in_block);
        i /= held.blocks;
        stride *= held.blocks * held.block_length;
    }
    return position + stride * i;
}

KERNEL(RANDOM_THREADS)
random_fill(BUFFER(out), random_place place, uint64_t key, int is_normal, float center,
            float spread) {
    BIND(float, out);
    int64_t i = (int64_t)block_x() * RANDOM_THREADS + thread_index();
    if (i >= place.count)
        return;
    random_words bits = vec_random_bits(key, (uint64_t)position_of(&place, i), 0);
    out[i] = fmaf(is_normal ? vec_draw_normal(bits) : vec_draw_uniform(bits.low), spread, center);
}

KERNEL(RANDOM_THREADS)
dropout(BUFFER(out), BUFFER(x), random_place place, uint64_t key, uint32_t threshold, float scale) {
    BIND(float, out);
    BIND(const float, x);
    int64_t i = (int64_t)block_x() * RANDOM_THREADS + thread_index();
    if (i < place.count)
        out[i] = x[i] * vec_dropout_keep(key, threshold, scale, position_of(&place, i), 0);
}
