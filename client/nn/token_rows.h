/* PEFT's trainable tokens: a few rows of a frozen embedding or head, which train in a parameter of
 * their own and stand in for those of the weight. */
#pragma once

#include "nn/module.h"

/* The layer's child that holds the rows, and that child's parameter [count, width]. */
#define TOKEN_ROWS_MODULE "token_adapter"
#define TOKEN_ROWS_PARAMETER "trainable_tokens_delta"
#define TOKEN_ROWS_PATH TOKEN_ROWS_MODULE "." TOKEN_ROWS_PARAMETER

/* The tokens whose rows train, each once, in the order of the rows. */
typedef struct token_rows {
    int64_t count;
    int64_t ids[];
} token_rows;

/* The child of a layer that holds its trained rows, and their tokens. Both are NULL without any. */
hp_module *token_rows_module(const hp_module *table);
const token_rows *token_rows_of(const hp_module *table);

/* Makes these rows of `table`, an embedding or a linear layer of `model`, train beside any that do
 * already. Layers with a tied weight share them. All start again as copies, unless on meta. */
void token_rows_add(hp_ctx *c, hp_module *model, hp_module *table, const int32_t *ids,
                    int64_t count);

/* A layer's trained rows [count, width] and their int64 ids [count], for use in a forward. False,
 * and both NULL, if it has none. */
bool token_rows_get(hp_ctx *c, hp_module *table, hp_tensor *rows, hp_tensor *ids);

/* Gives `embedded` [..., width], the weight's rows for `tokens` [...], with those that train taken
 * from `rows`. */
hp_tensor token_rows_replace(hp_ctx *c, const hp_module *table, hp_tensor rows, hp_tensor tokens,
                             hp_tensor embedded);

/* Gives `logits`, which a head's `weight` has made of `x`, as the trained rows make them. */
hp_tensor token_rows_correct_logits(hp_ctx *c, hp_module *head, hp_tensor weight, hp_tensor x,
                                    hp_tensor logits);

/* A language model's table of tokens, its first embedding; and its head, the last linear layer if
 * that has the same rows. Either may be NULL. */
hp_module *token_rows_find_embedding(hp_module *model);
hp_module *token_rows_find_head(hp_module *model);
