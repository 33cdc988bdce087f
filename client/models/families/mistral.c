/* Mistral, a Llama with a sliding window. `transformers` calls one with layer_types Ministral. */
#include "models/families/families.h"

enum { DEFAULT_WINDOW = 4096 };

static const decoder_settings DEFAULTS = {
    .vocab_size = 32000,
    .max_position_embeddings = 131072,
    .hidden_size = 4096,
    .intermediate_size = 14336,
    .layers = 32,
    .heads = 32,
    .rms_norm_eps = 1e-6,
    .kv_heads = 8,
};

static void read_own(config_reader *reader, decoder_config *self) {
    int64_t window = decoder_find_window(reader, DEFAULT_WINDOW);
    for (int64_t i = 0; i < self->settings.layers; i++)
        self->layers[i].is_sliding = window > 0;
    decoder_read_layer_types(reader, self);
    decoder_set_window(reader, self, window);
}

const decoder_family FAMILY_MISTRAL = {
    .model_type = "mistral", .defaults = &DEFAULTS, .rope = {.theta = 1e4}, .read_own = read_own};

const decoder_family FAMILY_MINISTRAL = {
    .model_type = "ministral", .defaults = &DEFAULTS, .rope = {.theta = 1e4}, .read_own = read_own};
