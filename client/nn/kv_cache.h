/* What the library's own models need of the key-value cache, beyond hp/kv_cache.h. */
#pragma once

#include "hp/kv_cache.h"

/* Of `x` [batch, length, ...], the tokens whose outputs the caller of the model wants. */
hp_tensor kv_cache_keep_wanted(hp_ctx *c, hp_tensor x);

/* For a model that computes all tokens otherwise once a sequence has more than `limit`, as LongRoPE
 * does. Gives a bool for each of the `length` tokens at hand: whether its sequence or document is
 * that long, with any last token that its batch omits. A cache whose sequence crosses the limit
 * computes its earlier tokens again. */
hp_tensor kv_cache_mark_long(hp_ctx *c, int64_t length, int64_t limit);
