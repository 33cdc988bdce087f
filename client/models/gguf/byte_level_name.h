/* The name by which llama.cpp knows the steps of a byte-level tokenizer. */
#pragma once

#include "tokenizer/tokenizer.h"

/* The value for tokenizer.ggml.pre; or NULL after an error that names `folder`, if llama.cpp has no
 * equal of the steps. */
const char *gguf_byte_level_name(hp_ctx *c, const hp_tokenizer *tokenizer, const char *folder);
