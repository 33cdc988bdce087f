/* The random generator: Threefry-2x32 with 20 rounds (Salmon and others, 2011). */
#pragma once

#include <stdint.h>

/* The vector kernels use these constants too. */
enum { THREEFRY_PARITY = 0x1BD11BDA, THREEFRY_GROUPS = 5, THREEFRY_ROUNDS_PER_GROUP = 4 };
static const int THREEFRY_ROTATIONS[2][THREEFRY_ROUNDS_PER_GROUP] = {{13, 15, 26, 6},
                                                                     {17, 29, 16, 24}};

/* The 64 random bits that are number `counter` under `key`. */
uint64_t random_bits(uint64_t key, uint64_t counter);
