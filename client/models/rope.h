/* The frequencies of the rotary position embedding (RoPE), as a config.json sets them. */
#pragma once

#include <jansson.h>

#include "io/config.h"

/* RoPE's settings, under the names of `transformers`. */
typedef struct rope_settings {
    double theta;
    double linear_factor; /* of the type linear; otherwise 1 */
    /* Of the type llama3, and otherwise 0: */
    double factor;
    double low_freq_factor;
    double high_freq_factor;
    double original_max_position_embeddings;
} rope_settings;

/* Reads the settings of the types default, linear and llama3. `max_length` is the model's. */
bool rope_read(const config *file, int64_t max_length, rope_settings *out);

/* The settings under their names in config.json, for json_decref; NULL for lack of memory. */
json_t *rope_describe(const rope_settings *self);

/* Computes a frequency for each of the `pairs` of dimensions in a head. */
void rope_compute_frequencies(const rope_settings *self, int64_t pairs, float *frequencies);
