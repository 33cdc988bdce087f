/* GPT-2: its settings, its modules and its marks for tensor parallelism. */
#pragma once

#include "hp/module.h"
#include "io/config_reader.h"

#define GPT2_BLOCKS "transformer.h.*"

/* What config.json says, under the names of `transformers`. */
typedef struct gpt2_settings {
    int64_t vocab_size;
    int64_t max_position_embeddings;
    int64_t hidden_size;
    int64_t intermediate_size;
    int64_t layers;
    int64_t heads;
    bool tie_word_embeddings;
    bool scale_attn_weights;
    bool scale_attn_by_inverse_layer_idx;
    double layer_norm_epsilon;
    double init_std;
    double embd_pdrop;
    double attn_pdrop;
    double resid_pdrop;
} gpt2_settings;

/* The steps of building it: reading config.json, in which a missing key has the default of
 * `transformers`, making the modules, and marking them for tensor parallelism. */
bool gpt2_read(config_reader *reader, gpt2_settings *out);
hp_status gpt2_create(hp_ctx *c, const gpt2_settings *settings, hp_module **out);
hp_status gpt2_split(hp_ctx *c, const gpt2_settings *settings, hp_module *model);
