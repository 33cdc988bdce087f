/* Granite, a Llama with four multipliers. */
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
    decoder_settings *s = &self->settings;
    decoder_read_attention_bias(reader, self);
    s->mlp_bias = config_reader_switch(reader, "mlp_bias", false);
    s->embedding_multiplier = decoder_read_multiplier(reader, "embedding_multiplier", 1);
    s->attention_multiplier = decoder_read_multiplier(reader, "attention_multiplier", 1);
    s->residual_multiplier = decoder_read_multiplier(reader, "residual_multiplier", 1);
    s->logits_scaling = decoder_read_multiplier(reader, "logits_scaling", 1);
}

const decoder_family FAMILY_GRANITE = {
    .model_type = "granite", .defaults = &DEFAULTS, .rope = {.theta = 1e4}, .read_own = read_own};
