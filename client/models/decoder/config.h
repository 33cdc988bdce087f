/* The data that describes a decoder: what its family fixes, and what its config.json chooses. */
#pragma once

#include "models/decoder/rope.h"

enum { LARGEST_SIZE = 1 << 24, MOST_LAYERS = 4096 };

/* Where a block has RMS norms: on the inputs of its attention and its MLP, on their outputs, or on
 * both. */
typedef enum norm_places { NORMS_BEFORE, NORMS_AFTER, NORMS_AROUND } norm_places;

/* What an RMS norm of the queries and of the keys spans. */
typedef enum qk_norm { QK_NORM_NONE, QK_NORM_EACH_HEAD, QK_NORM_ALL_HEADS } qk_norm;

/* The activation of the MLP's gate. */
typedef enum gate_activation { GATE_SILU, GATE_GELU_TANH, GATE_GELU, GATE_RELU } gate_activation;

/* What all layers share. Where config.json has a setting, it has the name of `transformers`. */
typedef struct decoder_settings {
    int64_t vocab_size;
    int64_t max_position_embeddings;
    int64_t hidden_size;
    int64_t intermediate_size;
    int64_t layers;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_dim;
    bool tie_word_embeddings;
    bool has_pad_token;
    int64_t pad_token_id; /* whose embedding gets no gradient where it is looked up */
    double init_std;

    norm_places norms;
    qk_norm qk_norm;
    bool norms_add_one; /* a norm multiplies by 1 + its weight, which starts at 0 */
    double rms_norm_eps;
    gate_activation activation;
    bool is_fused; /* it has qkv_proj and gate_up_proj in place of five layers */
    bool has_qkv_bias;
    bool has_output_bias;
    bool mlp_bias;
    double attention_dropout;
    double residual_dropout;

    /* In each of these 0 is none: */
    int64_t sliding_window; /* of the sliding layers; less than the model's positions */
    double embedding_multiplier;
    double attention_multiplier; /* in place of 1 / sqrt(head_dim) */
    double residual_multiplier;  /* of what attention and the MLP add */
    double logits_scaling;       /* divides the logits */
    double attention_softcap;
    double logit_softcap;
} decoder_settings;

typedef struct decoder_layer {
    bool is_sliding;
    bool skips_rope;
} decoder_layer;

typedef struct decoder_family decoder_family;

typedef struct decoder_config {
    const decoder_family *family;
    decoder_settings settings;
    rope_settings rope;
    rope_settings sliding_rope;
    decoder_layer layers[MOST_LAYERS];
} decoder_config;

/* One model_type of config.json. */
struct decoder_family {
    const char *model_type;
    /* Its structure, and the defaults of `transformers`. A kv_heads of 0 is as many as the heads,
     * and a head_dim of 0 their share of the hidden size. */
    const decoder_settings *defaults;
    rope_rules rope;
    const char *activation_key; /* if it is not hidden_act */
    /* The decoder is the text part of a model that also sees images. Its settings are under
     * text_config, and its modules under model.language_model. */
    bool is_multimodal;
    /* Reads the keys that only this family has, after those that all have. It may be NULL. */
    void (*read_own)(config_reader *reader, decoder_config *self);
};

/* Reads a config.json of the family, and refuses by name what the decoder cannot do. */
bool decoder_config_read(config_reader *reader, const decoder_family *family, decoder_config *out);

/* The pattern of the decoder's blocks; a constant. */
const char *decoder_config_blocks(const decoder_config *self);

/* ---- For a family's read_own ---- */

/* Reads attention_bias, which gives all four projections of attention a bias. */
void decoder_read_attention_bias(config_reader *reader, decoder_config *self);

/* Reads a multiplier, or a cap that null turns off. */
double decoder_read_multiplier(config_reader *reader, const char *key, double otherwise);
double decoder_read_cap(config_reader *reader, const char *key, double otherwise);

/* Gives the sliding_window of the file: `otherwise` if it is missing, and 0 if it is null. */
int64_t decoder_find_window(const config_reader *reader, int64_t otherwise);

/* Reads layer_types, if the file has it, in place of the `is_sliding` that the layers have. */
void decoder_read_layer_types(config_reader *reader, decoder_config *self);

/* Gives the layers that are sliding by now their window, which 0 does not do for any. */
void decoder_set_window(config_reader *reader, decoder_config *self, int64_t window);

/* Stored runs of Llama and Qwen2 are found by a hash of their settings. So this leaves out the keys
 * that those lack, where they have the values that were once the only ones. */
void decoder_omit_later_keys(config_reader *reader, const decoder_config *self);
