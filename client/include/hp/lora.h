/* Low-rank adapters (LoRA), which train in place of a model's own weights. */
#pragma once

#include "hp/module.h"

typedef struct hp_lora_options {
    uint64_t size;
    double alpha;   /* the adapter's output is scaled by alpha / rank; by default twice the rank */
    double dropout; /* on the adapter's input, in training mode; below 1 */
    /* As PEFT's target_modules: only the layers whose paths end in one of these names, such as
     * "q_proj" or "mlp.c_proj". A name that matches none is an error. By default all. */
    const char *const *targets;
    int64_t target_count;
} hp_lora_options;

/* Freezes all of `model`, and gives each linear layer at or below the modules that match `pattern`
 * (see hp/wrappers.h) the children lora_A [rank, in] and lora_B [out, rank]. The second starts as
 * zeros, so the model's outputs do not change. Call it once, before any parallel plan or optimizer.
 */
HP_API hp_status hp_lora_apply(hp_ctx *c, hp_module *model, const char *pattern, int64_t rank,
                               const hp_lora_options *options);

/* As PEFT's trainable_token_indices: trains these tokens' rows of the model's first embedding, and
 * of its last linear layer if that has an output for each token. The rows are the parameter
 * token_adapter.trainable_tokens_delta [count, width] of each, tied if the weights are, and stand
 * in for those of the frozen weight. They start as copies, which on meta hp_model_load makes. Call
 * it after the model has adapters, and before any parallel plan or optimizer. */
HP_API hp_status hp_lora_train_tokens(hp_ctx *c, hp_module *model, const int32_t *tokens,
                                      int64_t count);
