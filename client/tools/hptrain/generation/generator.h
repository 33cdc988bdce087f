/* Draws a model's next token, by --temperature, --top-k and --top-p. */
#pragma once

#include <stdatomic.h>

#include "hptrain/invocation/run.h"

/* Set `run`, and leave the rest zeros. */
typedef struct generator {
    const hptrain_run *run;
    const atomic_bool *is_interrupted; /* or NULL */
    hp_kv_cache *cache;
    int64_t *cached; /* the tokens that the cache has seen */
    size_t capacity;
    int64_t reused; /* how many tokens the last call found in the cache */
} generator;

/* Draws the token that follows `tokens`, of which there are from one to the model's positions. Only
 * those after the start that they share with the last call's go through the model. Gives -1 after
 * an error, or if it is interrupted. */
int64_t generator_next(hp_ctx *c, generator *self, const int64_t *tokens, int64_t count);

void generator_destroy(hp_ctx *c, generator *self);
