/* The tokens and merges of a tokenizer.json. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Checks the file's `model`, and reads its `added_tokens`. */
bool vocabulary_read_added(hp_tokenizer *tokenizer, const config *file);

/* Reads the file's `model`, and gives every token its spelling. No token can be added afterwards.
 */
bool vocabulary_read(hp_tokenizer *tokenizer, const config *file);
