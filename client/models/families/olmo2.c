/* OLMo 2, which norms what each sublayer gives and not what it takes. */
#include "models/families/families.h"

static const decoder_settings DEFAULTS = {
    .vocab_size = 50304,
    .max_position_embeddings = 2048,
    .hidden_size = 4096,
    .intermediate_size = 11008,
    .layers = 32,
    .heads = 32,
    .rms_norm_eps = 1e-5,
    .has_pad_token = true,
    .pad_token_id = 1,
    .norms = NORMS_AFTER,
    .qk_norm = QK_NORM_ALL_HEADS,
};

const decoder_family FAMILY_OLMO2 = {.model_type = "olmo2",
                                     .defaults = &DEFAULTS,
                                     .rope = {.theta = 1e4},
                                     .read_own = decoder_read_attention_bias};
