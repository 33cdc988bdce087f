/* Migration: a run that release 0.1.0 began keeps the token ids that it had. That release took the
 * added tokens from tokenizer.json alone, and ran every split pattern with PCRE2. */
#pragma once

#include "tokenizer/tokenizer.h"

/* In place of special_tokens_read: gives the added tokens the ids that
 * `file`, tokenizer.json, writes. */
void tokenizer_0_1_keep_written_ids(hp_tokenizer *self, const config *file);

/* Once the vocabulary is read: sets the end token and the hash that its checkpoints have stored. */
bool tokenizer_0_1_finish(hp_tokenizer *self, const config *file, const char *folder);
