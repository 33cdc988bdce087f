/* Random numbers under a given key, for initializers and for ops that drop elements. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "kernels/math/random.h"

/* center + spread * z, where z is standard normal or else uniform between -1 and 1. */
typedef struct random_attributes {
    spec result;
    uint64_t key;
    bool normal;
    double center;
    double spread;
} random_attributes;

/* A tensor of random numbers under the key in the attributes. */
hp_tensor random_tensor(hp_ctx *c, const random_attributes *attributes);

/* Makes a dropout mask. It checks the probability, and unless it is 0 takes the running module's
 * next draw. */
bool random_draw_mask(hp_ctx *c, double probability, dropout_mask *out);

/* Dropout under that mask. It gives x itself if the mask drops nothing. */
hp_tensor random_apply_mask(hp_ctx *c, hp_tensor x, const dropout_mask *mask);
