/* Shuffles without a table. A Feistel network permutes the smallest power of four that holds the
 * count. Applying it again until the result is in range permutes the count itself. */
#include "data/shuffle.h"

#include "runtime/threefry.h"

enum { ROUNDS = 8, ROUND_SHIFT = 32 };

int64_t shuffle_at(uint64_t key, int64_t count, int64_t position) {
    int half_bits = 1;
    while ((uint64_t)(count - 1) >> half_bits >> half_bits != 0)
        half_bits++;
    uint64_t half_mask = ((uint64_t)1 << half_bits) - 1;
    uint64_t value = (uint64_t)position;
    do {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t low = value & half_mask;
            uint64_t mixed = (value >> half_bits) + random_bits(key, round << ROUND_SHIFT | low);
            value = low << half_bits | (mixed & half_mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
