/* GPT-2. */
#pragma once

#include "models/builder.h"

/* It has no padding and only grows; see builder_hash_settings. */
typedef struct gpt2_settings {
    int64_t vocabulary;
    int64_t max_length;
    int64_t width;
    int64_t inner_width;
    int64_t layers;
    int64_t heads;
    int64_t ties_embeddings;
    int64_t scales_by_head_width;
    int64_t scales_by_depth;
    double norm_epsilon;
    double init_spread;
    double embedding_dropout;
    double attention_dropout;
    double residual_dropout;
} gpt2_settings;

model_builder gpt2_build;

/* Its two halves: the model, and the marks for tensor parallelism. */
hp_status gpt2_create(hp_ctx *c, const gpt2_settings *settings, hp_module **out);
hp_status gpt2_split(hp_ctx *c, const gpt2_settings *settings, hp_module *model);
