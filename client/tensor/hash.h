/* Hashes the values of tensors so that every CPU gets the same hash: a float32 NaN counts as the
 * canonical one. A 16-bit result needs no such care, as narrowing gives one NaN. */
#pragma once

#include <xxhash.h>

#include "tensor/tensor.h"

/* Feeds a running hash the elements of a row-major tensor, or of a DTensor's local part. */
void tensor_hash_update(hp_ctx *c, XXH3_state_t *state, const tensor *t);

/* A hash of the same elements and of `seed`. */
uint64_t tensor_hash(hp_ctx *c, const tensor *t, uint64_t seed);
