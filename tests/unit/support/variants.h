/* The ways in which an op's sample is run to check its bits: in float32, bfloat16 and float16, on
 * its own inputs and on awkward ones. */
#pragma once

#include "support/trial.h"

typedef enum input_kind { GIVEN, TIES, TINY, EXTREME, INPUT_KINDS } input_kind;

/* One way to run a sample. */
typedef struct variant {
    int sample;
    hp_dtype dtype;
    input_kind kind;
    int draw;
} variant;

variant variant_first(int sample);

/* Moves on to the sample's next variant. False after the last. */
bool variant_next(variant *how);

/* As in "matmul.2 in bfloat16, on tiny inputs". */
phrase variant_describe(const variant *how);

/* A trial with the variant's inputs, and with seeds that are the same on every machine. */
trial variant_load(const variant *how);

/* An absent result has the hash 0. */
typedef struct result_hashes {
    uint64_t outputs[MOST];
    uint64_t grads[MOST];
} result_hashes;

/* Hashes the values of results on any device, counting all NaNs as equal. */
result_hashes variant_hash(const outcome *results);
