/* The tokens and merges of a tokenizer.json. */
#pragma once

#include "io/tokenizer.h"

/* Reads its `model` and its `added_tokens`. */
bool vocabulary_read(hp_tokenizer *self, const config *file);

/* The added token with this text, or else the one that the file writes so; or NO_TOKEN. */
int32_t vocabulary_find(const hp_tokenizer *self, const config *file, const char *text);
