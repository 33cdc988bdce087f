/* The cache of tokenized data on this host. */
#pragma once

#include "data/token_file.h"

/* Gives the tokens of a corpus: from this user's cache, or newly made and then perhaps put there.
 * Close `out` whether or not this succeeds. */
bool token_cache_fetch(hp_ctx *c, token_file *out, const corpus *files,
                       const corpus_encoding *encoding);
