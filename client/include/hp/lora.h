/* Low-rank adapters (LoRA), which train in place of a model's own weights. */
#pragma once

#include "hp/module.h"

typedef struct hp_lora_options {
    uint64_t size;
    double alpha; /* the adapter's output is scaled by alpha / rank; by default twice the rank */
} hp_lora_options;

/* Freezes all of `model`, and gives each linear layer at or below the modules that match `pattern`
 * (see hp/wrappers.h) the children lora_A [rank, in] and lora_B [out, rank]. The second starts as
 * zeros, so the model's outputs do not change. Call it once, before any parallel plan or optimizer.
 */
HP_API hp_status hp_lora_apply(hp_ctx *c, hp_module *model, const char *pattern, int64_t rank,
                               const hp_lora_options *options);
