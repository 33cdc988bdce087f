/* The documents that lie end to end in the batch of an hp_model_loss. Attention keeps them apart.
 *
 * Documents often begin alike, as with a system prompt. A causal model gives a common prefix the
 * same activations each time, so it runs on the *distinct* tokens: those with a prefix of their
 * own. Only attention and the loss see every token. */
#pragma once

#include "hp/functional.h"
#include "tensor/tensor.h"

/* The context's mode points to one while the model runs. Its tensors are int64 vectors. */
typedef struct packing {
    object base;
    tensor *positions;      /* of all tokens; NULL if each row is one document */
    bool omits_last_tokens; /* as in hp_batch */
    /* Both are NULL, unless prefixes are shared. */
    tensor *distinct; /* for each distinct token, its index among all */
    tensor *sources;  /* for each token, the index of the distinct one that stands for it */
} packing;

/* A new reference, for tokens [batch, length] and positions [length] or NULL. Unless it
 * `may_share`, all tokens are distinct. NULL after an error. */
packing *packing_create(hp_ctx *c, hp_tensor tokens, hp_tensor positions, bool may_share);

/* Take `x` from all tokens to the distinct ones, and back. The tokens lie along `dimension`. */
hp_tensor packing_to_distinct(hp_ctx *c, const packing *self, hp_tensor x, int64_t dimension);
hp_tensor packing_to_all(hp_ctx *c, const packing *self, hp_tensor x, int64_t dimension);

/* hp_attention within each document, for [batch, heads, distinct tokens, head_dim]. */
hp_tensor packing_attend(hp_ctx *c, const packing *self, hp_tensor queries, hp_tensor keys,
                         hp_tensor values, hp_attention_options options);
