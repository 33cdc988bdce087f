/* Where the elements of a random kernel lie in the whole tensor. */
#pragma once

#include <stdint.h>

enum { RANDOM_THREADS = 256, RANDOM_MAX_RANK = 8 };

/* A `stripe` of common/layout/placement.h. */
typedef struct random_stripe {
    int64_t blocks;
    int64_t block_length;
    int64_t start;
    int64_t count;
} random_stripe;

typedef struct random_place {
    int64_t count; /* of the elements */
    int64_t rank;  /* 0 if they are the whole */
    random_stripe stripes[RANDOM_MAX_RANK];
} random_place;
