/* The frequencies of a rotary embedding, as a config.json sets them. */
#pragma once

#include "io/config.h"

/* Fills one for each of a head's `pairs`. It knows the types default, linear and llama3. */
bool rope_read_frequencies(const config *file, int64_t pairs, float *frequencies);
