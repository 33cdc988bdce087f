/* The post-processor of a tokenizer.json, which puts tokens around a text. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Fills the tokenizer's `prefix` and `suffix` from tokenizer.json's `post_processor`, once it has
 * all its tokens. */
bool post_processor_read(hp_tokenizer *self, const config *step);
