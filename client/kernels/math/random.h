/* Random fills and dropout. An element's random bits are a function of a key and of its position
 * in the whole tensor, so they do not depend on the threads or on how the tensor is sharded. */
#pragma once

#include "hp/tensor.h"
#include "runtime/threefry.h"

struct tile;

/* center + spread * z, where z is standard normal or else uniform between -1 and 1. */
typedef struct random_arguments {
    void *out;
    uint64_t key;
    bool normal;
    double center;
    double spread;
    int64_t shift; /* from an element's index to its position; kernel_random_fill sets it */
} random_arguments;

/* Fills `count` elements of float32 or float64. They are the tile `place` of a sharded tensor, or
 * a whole tensor if that is NULL. */
void kernel_random_fill(hp_ctx *c, hp_dtype dtype, const random_arguments *a, int64_t count,
                        const struct tile *place);

/* An element is dropped if the low word of its random bits is below the threshold. */
typedef struct dropout_mask {
    uint64_t key;
    uint32_t threshold;
    double scale; /* of the elements that are kept */
} dropout_mask;

typedef struct dropout_arguments {
    const void *x;
    void *out;
    dropout_mask mask;
    int64_t shift; /* from an element's index to its position; kernel_dropout sets it */
} dropout_arguments;

/* Applies the mask to `count` elements of float32 or float64. They are the tile `place` of a
 * sharded tensor, or a whole tensor if that is NULL. */
void kernel_dropout(hp_ctx *c, hp_dtype dtype, const dropout_arguments *a, int64_t count,
                    const struct tile *place);

/* What the two kernels call on a GPU, which has only float32. */
void gpu_random_fill(hp_ctx *c, const random_arguments *a, int64_t count, const struct tile *place);
void gpu_dropout(hp_ctx *c, const dropout_arguments *a, int64_t count, const struct tile *place);
