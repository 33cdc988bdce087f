/* Llama, and Qwen2, which differs only in its biases and defaults. */
#pragma once

#include "models/builder.h"
#include "models/rope.h"

enum { LLAMA_LARGEST_HEAD_DIM = 512 };

/* What config.json says, under the names of `transformers`. */
typedef struct llama_settings {
    int64_t vocab_size;
    int64_t max_position_embeddings;
    int64_t hidden_size;
    int64_t intermediate_size;
    int64_t layers;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_dim;
    bool tie_word_embeddings;
    bool has_qkv_bias;
    bool has_output_bias;
    bool mlp_bias;
    double rms_norm_eps;
    double init_std;
    double attention_dropout;
    rope_settings rope;
    bool has_pad_token;
    int64_t pad_token_id; /* whose embedding gets no gradient where it is looked up */
} llama_settings;

model_builder llama_build;
model_builder qwen2_build;

/* The two steps of those builders: making the modules, and marking them for tensor parallelism. */
hp_status llama_create(hp_ctx *c, const llama_settings *settings, hp_module **out);
hp_status llama_split(hp_ctx *c, const llama_settings *settings, hp_module *model);
