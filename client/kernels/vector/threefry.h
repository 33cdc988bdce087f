/* The vector form of the Threefry generator of runtime/threefry.c, for counters that lie `stride`
 * apart. */
#pragma once

#include "kernels/math/random.h"
#include "kernels/vector/vec.h"
#include "runtime/threefry.h"

typedef struct random_words {
    uvec low;
    uvec high;
} random_words;

VEC_INLINE random_words vec_random_bits(uint64_t key, uint64_t first_counter, int64_t stride) {
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> 32)};
    keys[2] = keys[0] ^ keys[1] ^ THREEFRY_PARITY;
    uvec low = (uint32_t)first_counter + (uvec)vec_lanes() * (uint32_t)stride;
    uvec carried = (uvec)(low < (uint32_t)first_counter); /* all ones, which is -1 */
    uvec high = (uint32_t)(first_counter >> 32) - carried + keys[1];
    low += keys[0];
#pragma GCC unroll 5
    for (uint32_t group = 0; group < THREEFRY_GROUPS; group++) {
#pragma GCC unroll 4
        for (int round = 0; round < THREEFRY_ROUNDS_PER_GROUP; round++) {
            int rotation = THREEFRY_ROTATIONS[group % 2][round];
            low += high;
            high = (high << rotation | high >> (32 - rotation)) ^ low;
        }
        low += keys[(group + 1) % 3];
        high += keys[(group + 2) % 3] + group + 1;
    }
    return (random_words){.low = low, .high = high};
}

/* What dropout multiplies the elements from `position` on by. */
VEC_INLINE vec vec_dropout_factor(const dropout_mask *mask, int64_t position, int64_t stride) {
    uvec word = vec_random_bits(mask->key, (uint64_t)position, stride).low;
    return vec_select(word < mask->threshold, vec_of(0), vec_of((float)mask->scale));
}
