/* The vector form of the Threefry generator of runtime/threefry.c, for counters that lie `stride`
 * apart. GPU kernels include it too. */
#pragma once

#include "runtime/threefry.h"

#ifdef HP_GPU
#include "kernels/vector/one_lane.cl"
#else
#include "kernels/math/random.h"
#include "kernels/vector/vec.h"
#endif

typedef struct random_words {
    uvec low;
    uvec high;
} random_words;

VEC_INLINE random_words vec_random_bits(uint64_t key, uint64_t first_counter, int64_t stride) {
    VEC_TABLE int ROTATIONS[2][THREEFRY_ROUNDS_PER_GROUP] = THREEFRY_ROTATIONS;
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> 32), 0};
    keys[2] = keys[0] ^ keys[1] ^ THREEFRY_PARITY;
    uvec low = (uint32_t)first_counter + (uvec)vec_lanes() * (uint32_t)stride;
    uvec carry = (uvec)vec_integer_where(low < (uint32_t)first_counter, 1);
    uvec high = (uint32_t)(first_counter >> 32) + carry + keys[1];
    low += keys[0];
    VEC_UNROLL
    for (uint32_t group = 0; group < THREEFRY_GROUPS; group++) {
        VEC_UNROLL
        for (int round = 0; round < THREEFRY_ROUNDS_PER_GROUP; round++) {
            int rotation = ROTATIONS[group % 2][round];
            low += high;
            high = (high << rotation | high >> (32 - rotation)) ^ low;
        }
        low += keys[(group + 1) % 3];
        high += keys[(group + 2) % 3] + group + 1;
    }
    random_words words;
    words.low = low;
    words.high = high;
    return words;
}

/* What dropout multiplies the elements from `position` on by: 0, or `scale`. */
VEC_INLINE vec vec_dropout_keep(uint64_t key, uint32_t threshold, float scale, int64_t position,
                                int64_t stride) {
    uvec word = vec_random_bits(key, (uint64_t)position, stride).low;
    return vec_select(word < threshold, vec_of(0), vec_of(scale));
}

#ifndef HP_GPU
/* vec_dropout_keep for a mask, whose double a GPU kernel cannot take. */
VEC_INLINE vec vec_dropout_factor(const dropout_mask *mask, int64_t position, int64_t stride) {
    return vec_dropout_keep(mask->key, mask->threshold, (float)mask->scale, position, stride);
}
#endif
