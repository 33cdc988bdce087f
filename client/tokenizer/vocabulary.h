/* The tokens and merges of a tokenizer.json. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Checks its `model`, and reads its `added_tokens`. */
bool vocabulary_read_added(hp_tokenizer *tokenizer, const config *file);

/* Once no more tokens will be added: reads its `model`, and gives every token its spelling. */
bool vocabulary_read(hp_tokenizer *tokenizer, const config *file);
