/* The keys of a GGUF file that say how a prompt begins and where an answer ends. */
#pragma once

#include "hp/chat.h"
#include "hp/tokenizer.h"
#include "io/gguf.h"

typedef struct gguf_prompting {
    hp_tokenizer *tokenizer;
    hp_chat_template *chat_template; /* or NULL */
    int32_t vocab_size;
    const char *folder; /* for messages */
} gguf_prompting;

/* Adds the chat template, and the begin and stop tokens. `added_begin_token` gets the token that
 * llama.cpp will put before every prompt, or -1. */
bool gguf_prompting_describe(hp_ctx *c, const gguf_prompting *self, gguf_header *header,
                             int64_t *added_begin_token);
