/* The decoder of a tokenizer.json, which turns tokens back into bytes. Each token is decoded once,
 * as the tokenizer loads, so a text can be printed token by token. */
#pragma once

#include "tokenizer/added_tokens.h"

typedef struct token_decoder {
    spelling *spellings; /* of each id; all zeros for one without a token */
    text_buffer bytes;   /* the memory behind them */
    size_t stripped;     /* at most so many spaces are taken off the start of a text */
} token_decoder;

/* Reads tokenizer.json's `decoder` into `self`, which is all zeros, and spells the `count` ids.
 * Destroy it whether or not this succeeds. */
bool decoder_read(token_decoder *self, const config *section, const bpe *model,
                  const added_tokens *added, int32_t count);

/* As decoder_read, for a tokenizer whose tokens are the bytes. */
bool decoder_spell_bytes(hp_ctx *c, token_decoder *self);

void decoder_destroy(hp_ctx *c, token_decoder *self);
