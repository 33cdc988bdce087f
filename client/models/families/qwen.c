/* Qwen2, with biases on the queries, keys and values, and Qwen3, with norms on the first two. The
 * later layers of both may have a sliding window. */
#include "models/families/families.h"

enum { DEFAULT_WINDOW = 4096, DEFAULT_FULL_LAYERS = 28 };

static const decoder_settings QWEN2_DEFAULTS = {
    .vocab_size = 151936,
    .max_position_embeddings = 32768,
    .hidden_size = 4096,
    .intermediate_size = 22016,
    .layers = 32,
    .heads = 32,
    .rms_norm_eps = 1e-6,
    .kv_heads = 32,
    .has_qkv_bias = true,
};

static const decoder_settings QWEN3_DEFAULTS = {
    .vocab_size = 151936,
    .max_position_embeddings = 32768,
    .hidden_size = 4096,
    .intermediate_size = 22016,
    .layers = 32,
    .heads = 32,
    .rms_norm_eps = 1e-6,
    .kv_heads = 32,
    .head_dim = 128,
    .qk_norm = QK_NORM_EACH_HEAD,
};

static void read_window(config_reader *reader, decoder_config *self) {
    const config *file = &reader->file;
    bool slides = config_switch(file, "use_sliding_window", false);
    int64_t window = slides ? decoder_find_window(reader, DEFAULT_WINDOW) : 0;
    int64_t full = config_integer(file, "max_window_layers", DEFAULT_FULL_LAYERS, 0, INT32_MAX);
    for (int64_t i = full; i < self->settings.layers; i++)
        self->layers[i].is_sliding = window > 0;
    decoder_read_layer_types(reader, self);
    decoder_set_window(reader, self, window);
}

static void read_qwen2(config_reader *reader, decoder_config *self) {
    read_window(reader, self);
    decoder_omit_later_keys(reader, self);
}

static void read_qwen3(config_reader *reader, decoder_config *self) {
    decoder_read_attention_bias(reader, self);
    read_window(reader, self);
}

const decoder_family FAMILY_QWEN2 = {.model_type = "qwen2",
                                     .defaults = &QWEN2_DEFAULTS,
                                     .rope = {.theta = 1e4},
                                     .read_own = read_qwen2};

const decoder_family FAMILY_QWEN3 = {.model_type = "qwen3",
                                     .defaults = &QWEN3_DEFAULTS,
                                     .rope = {.theta = 1e4},
                                     .read_own = read_qwen3};
