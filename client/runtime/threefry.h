/* The random generator: Threefry-2x32 with 20 rounds (Salmon and others, 2011). */
#pragma once

#include <stdint.h>

/* The kernels of CPUs and GPUs use these constants too. */
enum { THREEFRY_PARITY = 0x1BD11BDA, THREEFRY_GROUPS = 5, THREEFRY_ROUNDS_PER_GROUP = 4 };

/* Initializes a table of the rounds' rotations: in even groups, and in odd ones. */
#define THREEFRY_ROTATIONS \
    {                      \
        {13, 15, 26, 6}, { \
            17, 29, 16, 24 \
        }                  \
    }

enum { RANDOM_BITS = 24 }; /* of a word, that go into a uniform float */

#ifndef HP_GPU
/* The 64 random bits that are number `counter` under `key`. */
uint64_t random_bits(uint64_t key, uint64_t counter);
#endif
