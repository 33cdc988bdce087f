/* Gemma 2 and 3, which mix sliding and full layers and have norms around each sublayer. Gemma 2
 * caps its scores. Gemma 3 norms the queries and keys instead, and its sliding layers have their
 * own RoPE. */
#include <math.h>

#include "models/families/families.h"

enum { DEFAULT_WINDOW = 4096, DEFAULT_QUERY_SCALAR = 256 };
enum { GEMMA2_PERIOD = 2, GEMMA2_ATTENTION_CAP = 50, GEMMA2_LOGIT_CAP = 30, GEMMA3_PERIOD = 6 };

static const decoder_settings GEMMA2_DEFAULTS = {
    .vocab_size = 256000,
    .max_position_embeddings = 8192,
    .hidden_size = 2304,
    .intermediate_size = 9216,
    .layers = 26,
    .heads = 8,
    .rms_norm_eps = 1e-6,
    .kv_heads = 4,
    .head_dim = 256,
    .tie_word_embeddings = true,
    .has_pad_token = true,
    .pad_token_id = 0,
    .norms = NORMS_AROUND,
    .norms_add_one = true,
    .activation = GATE_GELU_TANH,
};

static const decoder_settings GEMMA3_DEFAULTS = {
    .vocab_size = 262208,
    .max_position_embeddings = 131072,
    .hidden_size = 2304,
    .intermediate_size = 9216,
    .layers = 26,
    .heads = 8,
    .rms_norm_eps = 1e-6,
    .kv_heads = 4,
    .head_dim = 256,
    .tie_word_embeddings = true,
    .has_pad_token = true,
    .pad_token_id = 0,
    .norms = NORMS_AROUND,
    .norms_add_one = true,
    .activation = GATE_GELU_TANH,
    .qk_norm = QK_NORM_EACH_HEAD,
};

/* By default the last layer of each `period` has full attention. */
static void read_shared(config_reader *reader, decoder_config *self, int64_t period) {
    decoder_settings *s = &self->settings;
    config_refuse_switch(&reader->file, "use_bidirectional_attention");
    decoder_read_attention_bias(reader, self);
    s->embedding_multiplier = sqrt((double)s->hidden_size);
    s->attention_multiplier =
        1 / sqrt(decoder_read_multiplier(reader, "query_pre_attn_scalar", DEFAULT_QUERY_SCALAR));
    for (int64_t i = 0; i < s->layers; i++)
        self->layers[i].is_sliding = (i + 1) % period != 0;
    decoder_read_layer_types(reader, self);
    decoder_set_window(reader, self, decoder_find_window(reader, DEFAULT_WINDOW));
}

static void read_gemma2(config_reader *reader, decoder_config *self) {
    decoder_settings *s = &self->settings;
    read_shared(reader, self, GEMMA2_PERIOD);
    s->attention_softcap = decoder_read_cap(reader, "attn_logit_softcapping", GEMMA2_ATTENTION_CAP);
    s->logit_softcap = decoder_read_cap(reader, "final_logit_softcapping", GEMMA2_LOGIT_CAP);
}

/* In `transformers` Gemma 3 never caps its scores, and a multimodal one not its logits either. */
static void read_gemma3(config_reader *reader, decoder_config *self) {
    int64_t period =
        config_integer(&reader->file, "sliding_window_pattern", GEMMA3_PERIOD, 1, INT32_MAX);
    read_shared(reader, self, period);
    if (!self->family->is_multimodal)
        self->settings.logit_softcap = decoder_read_cap(reader, "final_logit_softcapping", 0);
}

const decoder_family FAMILY_GEMMA2 = {.model_type = "gemma2",
                                      .defaults = &GEMMA2_DEFAULTS,
                                      .rope = {.theta = 1e4},
                                      .activation_key = "hidden_activation",
                                      .read_own = read_gemma2};

const decoder_family FAMILY_GEMMA3_TEXT = {.model_type = "gemma3_text",
                                           .defaults = &GEMMA3_DEFAULTS,
                                           .rope = {.theta = 1e6, .sliding_theta = 1e4},
                                           .activation_key = "hidden_activation",
                                           .read_own = read_gemma3};

const decoder_family FAMILY_GEMMA3 = {.model_type = "gemma3",
                                      .defaults = &GEMMA3_DEFAULTS,
                                      .rope = {.theta = 1e6, .sliding_theta = 1e4},
                                      .activation_key = "hidden_activation",
                                      .is_multimodal = true,
                                      .read_own = read_gemma3};
