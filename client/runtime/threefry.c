/* The Threefry random generator, in scalar code. */
#include "runtime/threefry.h"

enum { WORD_BITS = 32 };

static const int ROTATIONS[2][THREEFRY_ROUNDS_PER_GROUP] = THREEFRY_ROTATIONS;

uint64_t random_bits(uint64_t key, uint64_t counter) {
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> WORD_BITS)};
    keys[2] = keys[0] ^ keys[1] ^ THREEFRY_PARITY;
    uint32_t low = (uint32_t)counter + keys[0];
    uint32_t high = (uint32_t)(counter >> WORD_BITS) + keys[1];
    for (uint32_t group = 0; group < THREEFRY_GROUPS; group++) {
        for (int round = 0; round < THREEFRY_ROUNDS_PER_GROUP; round++) {
            int rotation = ROTATIONS[group % 2][round];
            low += high;
            high = (high << rotation | high >> (WORD_BITS - rotation)) ^ low;
        }
        low += keys[(group + 1) % 3];
        high += keys[(group + 2) % 3] + group + 1;
    }
    return (uint64_t)high << WORD_BITS | low;
}
