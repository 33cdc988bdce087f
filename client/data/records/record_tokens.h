/* The tokens of a text record or of a prompt and its completion, as TRL's SFTTrainer makes them. */
#pragma once

#include "data/records/record.h"
#include "tokenizer/tokenizer.h"

/* Puts into an empty list the tokens that TRL's SFTTrainer gives the record: those of its joined
 * text, with one begin token if the tokenizer adds it, and one end token, which the tokenizer must
 * have. `prompt_length` receives how many of them do not train. */
bool record_encode(hp_ctx *c, hp_tokenizer *tokenizer, const record *self, token_list *out,
                   size_t *prompt_length);

/* Given the tokenizer's prefix followed by a text's own tokens, removes the prefix if the text has
 * it already, and tells whether it did. */
bool record_drop_doubled_prefix(const hp_tokenizer *tokenizer, token_list *tokens);

/* Adds the tokenizer's suffix, unless the tokens end with it already. */
bool record_add_suffix(hp_ctx *c, const hp_tokenizer *tokenizer, token_list *tokens);
