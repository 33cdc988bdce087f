/* A tokenizer over characters as one of llama.cpp's SentencePiece kind. */
#pragma once

#include "io/gguf.h"
#include "tokenizer/tokenizer.h"

/* Refuses a tokenizer that llama.cpp cannot follow, and names `folder` as its origin. */
bool gguf_sentencepiece_check(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder);

/* Adds the scores of `vocab_size` tokens, and the unknown token. */
void gguf_sentencepiece_describe(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t vocab_size,
                                 gguf_header *header);
