/* Llama, and Qwen2, which differs only in its biases and defaults. */
#pragma once

#include "models/builder.h"
#include "models/rope.h"

enum { LLAMA_WIDEST_HEAD = 512 };

/* It has no padding and only grows; see builder_hash_settings. */
typedef struct llama_settings {
    int64_t vocab_size;
    int64_t max_position_embeddings;
    int64_t hidden_size;
    int64_t intermediate_size;
    int64_t layers;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_dim;
    int64_t tie_word_embeddings;
    int64_t has_qkv_bias;
    int64_t has_output_bias;
    int64_t mlp_bias;
    double rms_norm_eps;
    double init_std;
    double attention_dropout;
    rope_settings rope;
    int64_t has_pad_token;
    int64_t pad_token_id; /* whose embedding gets no gradient where it is looked up */
} llama_settings;

model_builder llama_build;
model_builder qwen2_build;

/* Their two halves: the model, and the marks for tensor parallelism. */
hp_status llama_create(hp_ctx *c, const llama_settings *settings, hp_module **out);
hp_status llama_split(hp_ctx *c, const llama_settings *settings, hp_module *model);
