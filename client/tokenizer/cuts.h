/* Where a long text can be cut, so that it is tokenized a chunk at a time. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Finds a late position at which a text that goes on can be cut without changing its tokens, or 0.
 * It looks no further back than `earliest`. The text after a cut is ORIGIN_CONTINUED. */
size_t tokenizer_find_cut(hp_ctx *c, hp_tokenizer *self, const char *text, size_t earliest,
                          size_t length);
