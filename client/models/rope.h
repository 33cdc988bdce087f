/* The frequencies of a rotary embedding, as a config.json sets them. */
#pragma once

#include "io/config.h"

/* As they were read, and without padding, for builder_hash_settings. */
typedef struct rope_settings {
    double theta;
    double linear_factor; /* of the type linear; otherwise 1 */
    /* Of the type llama3, and otherwise 0: */
    double factor;
    double low_freq_factor;
    double high_freq_factor;
    double original_max_position_embeddings;
} rope_settings;

/* It knows the types default, linear and llama3. `max_length` is the model's. */
bool rope_read(const config *file, int64_t max_length, rope_settings *out);

/* Fills one for each of a head's `pairs`. */
void rope_compute_frequencies(const rope_settings *self, int64_t pairs, float *frequencies);
