/* The tokens and merges of a tokenizer.json. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Checks the file's `model`, and reads its `added_tokens`. */
bool vocabulary_read_added(hp_tokenizer *tokenizer, const config *file);

/* Reads the file's `model`, and gives every token its spelling. No token can be added afterwards.
 */
bool vocabulary_read(hp_tokenizer *tokenizer, const config *file);

enum { VOCABULARY_WRITTEN_GROWTH = 2 };

/* Writes a word's bytes as tokenizer.json does, in the byte-level alphabet, and gives the length.
 * `out` has room for VOCABULARY_WRITTEN_GROWTH times the bytes. */
size_t vocabulary_write_word(spelling word, char *out);
