/* Migration: a run that release 0.1.0 began keeps the token ids that it had. That release took the
 * added tokens from tokenizer.json alone, and ran every split pattern with PCRE2. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Gives the added tokens the ids that `file`, tokenizer.json, writes. It runs in place of
 * special_tokens_read. */
void tokenizer_0_1_keep_written_ids(hp_tokenizer *self, const config *file);

/* Sets the end token, and the hash that checkpoints of 0.1.0 have stored, once the vocabulary is
 * read. */
bool tokenizer_0_1_finish(hp_tokenizer *self, const config *file, const char *folder);
