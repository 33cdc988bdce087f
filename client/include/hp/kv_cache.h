/* A key-value cache, with which a language model computes each token only once as it generates. */
#pragma once

#include "hp/functional.h"
#include "hp/module.h"

typedef struct hp_kv_cache hp_kv_cache;

/* Creates an empty cache, for one model and one batch of sequences. */
HP_API hp_status hp_kv_cache_create(hp_ctx *c, hp_kv_cache **out);

/* Destroys a cache. NULL is ignored. */
HP_API void hp_kv_cache_destroy(hp_ctx *c, hp_kv_cache *cache);

/* How many tokens of each sequence the cache has seen. */
HP_API int64_t hp_kv_cache_length(const hp_kv_cache *cache);

/* Forgets all but the first `length` tokens. A length past the end changes nothing. */
HP_API hp_status hp_kv_cache_crop(hp_ctx *c, hp_kv_cache *cache, int64_t length);

/* As hp_call without gradients, on tokens [batch, length] that follow those that the cache has
 * seen. An error empties the cache. */
HP_API hp_tensor hp_kv_cache_call(hp_ctx *c, hp_kv_cache *cache, hp_module *model,
                                  hp_tensor tokens);

/* As hp_kv_cache_call, but gives the outputs [batch, 1, ...] of the last token alone. A model from
 * hp_model_create then runs its head on no other, which saves much with a large vocabulary. */
HP_API hp_tensor hp_kv_cache_call_last(hp_ctx *c, hp_kv_cache *cache, hp_module *model,
                                       hp_tensor tokens);

/* ---- For a model's code. Outside such a call they act as if the cache were empty, and in
 * hp_model_loss they keep packed documents apart. ---- */

/* The int64 positions [length] of the tokens at hand. */
HP_API hp_tensor hp_kv_cache_positions(hp_ctx *c, int64_t length);

/* Causal hp_attention without a mask, that also sees the keys and values of the earlier tokens. A
 * model has to make these calls in the same order each time. */
HP_API hp_tensor hp_kv_cache_attention(hp_ctx *c, hp_tensor queries, hp_tensor keys,
                                       hp_tensor values, const hp_attention_options *options);
