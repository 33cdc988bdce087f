/* Llama, from which the other families differ. */
#include "models/families/families.h"

static const decoder_settings DEFAULTS = {
    .vocab_size = 32000,
    .max_position_embeddings = 2048,
    .hidden_size = 4096,
    .intermediate_size = 11008,
    .layers = 32,
    .heads = 32,
    .rms_norm_eps = 1e-6,
};

static void read_own(config_reader *reader, decoder_config *self) {
    decoder_read_attention_bias(reader, self);
    self->settings.mlp_bias = config_reader_switch(reader, "mlp_bias", false);
    decoder_omit_later_keys(reader, self);
}

const decoder_family FAMILY_LLAMA = {
    .model_type = "llama", .defaults = &DEFAULTS, .rope = {.theta = 1e4}, .read_own = read_own};
