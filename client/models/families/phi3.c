/* Phi-3, and Phi-3.5 and Phi-4 with it, whose projections are fused. */
#include "models/families/families.h"

static const decoder_settings DEFAULTS = {
    .vocab_size = 32064,
    .max_position_embeddings = 4096,
    .hidden_size = 3072,
    .intermediate_size = 8192,
    .layers = 32,
    .heads = 32,
    .rms_norm_eps = 1e-5,
    .has_pad_token = true,
    .pad_token_id = 32000,
    .is_fused = true,
};

/* Its config.json has an embd_pdrop, which `transformers` does not use. */
static void read_own(config_reader *reader, decoder_config *self) {
    self->settings.residual_dropout = config_reader_number(reader, "resid_pdrop", 0, 0, 1);
    int64_t window = decoder_find_window(reader, 0);
    for (int64_t i = 0; i < self->settings.layers; i++)
        self->layers[i].is_sliding = window > 0;
    decoder_set_window(reader, self, window);
}

const decoder_family FAMILY_PHI3 = {.model_type = "phi3",
                                    .defaults = &DEFAULTS,
                                    .rope = {.theta = 1e4,
                                             .original_length = 4096,
                                             .may_be_partial = true,
                                             .has_old_type_names = true},
                                    .read_own = read_own};
