/* Adds a stream of floats as a binary tree: neighbours in pairs, then those sums in pairs, and so
 * on, with an odd one out moving up unchanged. The error grows with the logarithm of the count. */
#pragma once

#include <stdint.h>

typedef struct pairwise_sum {
    uint64_t count;
    float pending[64]; /* where bit k of `count` is set, the sum of 2^k terms */
} pairwise_sum;

/* Cheaper than an initializer, which would clear all of `pending`. */
static inline void pairwise_start(pairwise_sum *self) {
    self->count = 0;
    self->pending[0] = 0;
}

static inline void pairwise_add(pairwise_sum *self, float term) {
    int level = 0;
    for (; self->count >> level & 1; level++)
        term += self->pending[level];
    self->pending[level] = term;
    self->count++;
}

/* The sum so far. It is never minus zero. */
static inline float pairwise_total(const pairwise_sum *self) {
    float total = 0;
    for (uint64_t levels = self->count; levels; levels &= levels - 1)
        total += self->pending[__builtin_ctzll(levels)];
    return total;
}
