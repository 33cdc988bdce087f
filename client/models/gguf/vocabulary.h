/* A tokenizer's pre-tokenizer, tokens and merges as the keys of a GGUF file. */
#pragma once

#include "hp/tokenizer.h"
#include "io/gguf.h"

/* Adds the keys for a model with `vocab_size` embeddings. It refuses a tokenizer that llama.cpp
 * cannot follow, and names `folder` as its origin. */
bool gguf_vocabulary_describe(hp_ctx *c, const hp_tokenizer *tokenizer, int32_t vocab_size,
                              const char *folder, gguf_header *header);
