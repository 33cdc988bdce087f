/* What the GPU's cross-entropy and its launcher share. */
#pragma once

#include <stdint.h>

enum {
    LOSS_THREADS = 256,
    LOSS_LANES = 32, /* of a sum along memory; each is a thread, and together they take a row */
    LOSS_ROWS = LOSS_THREADS / LOSS_LANES,
    LOSS_BLOCK = 768,       /* CROSS_ENTROPY_BLOCK */
    LOSS_THREAD_CLASSES = 8 /* that a thread differentiates at a time */
};

/* The numbers of cross_entropy_arguments. */
typedef struct loss_launch {
    int64_t rows;
    int64_t classes;
    int64_t logits_stride;
    int64_t shards;
    int64_t ignore_index;
    int64_t first_class;
    float cap; /* or 0 */
    float cap_reciprocal;
    int32_t continues;
} loss_launch;
