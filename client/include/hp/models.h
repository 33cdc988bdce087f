/* Language models described by a Hugging Face folder. */
#pragma once

#include "hp/module.h"

/* The caller sets `size`. */
typedef struct hp_model_info {
    uint64_t size;
    int64_t vocabulary;
    int64_t max_length;
    uint64_t settings_hash; /* of what was read from config.json, for hp_job_agree */
    const char *blocks;     /* a pattern for its repeated blocks, to wrap them by; a constant */
} hp_model_info;

/* Builds the GPT-2, Llama or Qwen2 that `folder`/config.json describes, with random weights under
 * the names that `transformers` uses, and marked for tensor parallelism. It maps int64 tokens
 * [batch, length] to logits [batch, length, vocabulary]. A folder that has weights or a tokenizer
 * is refused, since they would go unused. `info` may be NULL. */
HP_API hp_status hp_model_create(hp_ctx *c, const char *folder, hp_model_info *info,
                                 hp_module **out);
