/* Matches a decoder with an architecture of llama.cpp, or finds the setting that is in the way. */
#include "models/gguf/target.h"

#include "models/families/families.h"

static const gguf_target LLAMA = {.name = "llama",
                                  .interleaves_rope = true,
                                  .takes_biases = true,
                                  .takes_head_dim = true,
                                  .takes_rope_freqs = true,
                                  .takes_longrope = true};
static const gguf_target GRANITE = {.name = "granite",
                                    .interleaves_rope = true,
                                    .takes_biases = true,
                                    .takes_head_dim = true,
                                    .takes_rope_freqs = true,
                                    .takes_longrope = true,
                                    .has_multipliers = true};
static const gguf_target SMOLLM3 = {
    .name = "smollm3", .interleaves_rope = true, .takes_head_dim = true, .no_rope_period = 4};
static const gguf_target GEMMA2 = {.name = "gemma2",
                                   .activation = GATE_GELU_TANH,
                                   .takes_head_dim = true,
                                   .needs_tied_head = true,
                                   .needs_window = true,
                                   .always_caps = true,
                                   .window_period = 2,
                                   .layers_of_other_scale = 46};
static const gguf_target GEMMA3 = {.name = "gemma3",
                                   .activation = GATE_GELU_TANH,
                                   .takes_head_dim = true,
                                   .window_period = 6,
                                   .layers_of_other_scale = 62};
static const gguf_target OLMO2 = {.name = "olmo2", .needs_stored_head = true};
static const gguf_target PHI3 = {.name = "phi3", .takes_longrope = true};
static const gguf_target QWEN2 = {.name = "qwen2"};
static const gguf_target QWEN3 = {.name = "qwen3", .takes_head_dim = true};

/* A family's own architecture, and one that serves some settings that the first does not. */
static const struct {
    const decoder_family *family;
    const gguf_target *own;
    const gguf_target *other;
} CHOICES[] = {
    {.family = &FAMILY_GEMMA2, .own = &GEMMA2},
    {.family = &FAMILY_GEMMA3, .own = &GEMMA3},
    {.family = &FAMILY_GEMMA3_TEXT, .own = &GEMMA3},
    {.family = &FAMILY_GRANITE, .own = &GRANITE},
    {.family = &FAMILY_LLAMA, .own = &LLAMA},
    {.family = &FAMILY_MINISTRAL, .own = &LLAMA},
    {.family = &FAMILY_MISTRAL, .own = &LLAMA},
    {.family = &FAMILY_OLMO2, .own = &OLMO2},
    {.family = &FAMILY_PHI3, .own = &PHI3},
    {.family = &FAMILY_QWEN2, .own = &QWEN2, .other = &LLAMA},
    {.family = &FAMILY_QWEN3, .own = &QWEN3},
    {.family = &FAMILY_SMOLLM3, .own = &SMOLLM3, .other = &LLAMA},
};

static bool ends_period(int64_t depth, int64_t period) {
    return period > 0 && (depth + 1) % period == 0;
}

bool gguf_has_mixed_layers(const decoder_config *decoder) {
    for (int64_t i = 1; i < decoder->settings.layers; i++)
        if (decoder->layers[i].is_sliding != decoder->layers[0].is_sliding)
            return true;
    return false;
}

static bool has_window_period(const decoder_config *decoder, int64_t period) {
    for (int64_t i = 0; i < decoder->settings.layers; i++)
        if (decoder->layers[i].is_sliding == ends_period(i, period))
            return false;
    return true;
}

int64_t gguf_window_period(const decoder_config *decoder) {
    int64_t sliding = 0;
    while (sliding < decoder->settings.layers && decoder->layers[sliding].is_sliding)
        sliding++;
    return has_window_period(decoder, sliding + 1) ? sliding + 1 : 0;
}

bool gguf_needs_rope_freqs(const rope_settings *rope) {
    bool is_usual_yarn =
        rope->beta_fast == YARN_BETA_FAST && rope->beta_slow == YARN_BETA_SLOW && rope->truncate;
    return rope->type == ROPE_LLAMA3 || (rope->type == ROPE_YARN && !is_usual_yarn);
}

/* Names a setting of RoPE that the architecture cannot follow, or gives NULL. */
static const char *find_rope_obstacle(const gguf_target *self, const decoder_config *decoder) {
    const rope_settings *rope = &decoder->rope;
    if (gguf_needs_rope_freqs(rope) && !self->takes_rope_freqs)
        return rope->type == ROPE_LLAMA3 ? "the rope_type llama3"
                                         : "yarn with its own beta_fast, beta_slow or truncate";
    if (rope->type == ROPE_LONGROPE && !self->takes_longrope)
        return "the rope_type longrope";
    if (decoder->family->rope.sliding_theta == 0 || !gguf_has_mixed_layers(decoder))
        return NULL;
    if (decoder->sliding_rope.type != ROPE_DEFAULT)
        return "a rope_type for sliding_attention";
    if (rope->type == ROPE_YARN &&
        rope->attention_factor != rope_yarn_attention_factor(rope->factor))
        return "yarn with its own attention_factor or mscale";
    return NULL;
}

/* Names a pattern of layers that the architecture cannot follow, or gives NULL. */
static const char *find_layer_obstacle(const gguf_target *self, const decoder_config *decoder) {
    for (int64_t i = 0; i < decoder->settings.layers; i++)
        if (decoder->layers[i].skips_rope != ends_period(i, self->no_rope_period))
            return "no_rope_layers other than every fourth";
    if (self->needs_window && decoder->settings.layers < self->window_period)
        return "a num_hidden_layers of 1";
    if (self->window_period > 0 && gguf_has_mixed_layers(decoder) &&
        gguf_window_period(decoder) == 0)
        return "layer_types other than a full layer at the end of each period";
    return NULL;
}

/* Names any setting that the architecture cannot follow, or gives NULL. */
static const char *find_obstacle(const gguf_target *self, const decoder_config *decoder) {
    const decoder_settings *s = &decoder->settings;
    if (s->activation != self->activation)
        return decoder->family->activation_key ? "this hidden_activation" : "this hidden_act";
    if ((s->has_output_bias || s->mlp_bias) && !self->takes_biases)
        return s->has_output_bias ? "attention_bias" : "mlp_bias";
    if (s->head_dim * s->heads != s->hidden_size && !self->takes_head_dim)
        return "a head_dim other than hidden_size / num_attention_heads";
    if (!s->tie_word_embeddings && self->needs_tied_head)
        return "a tie_word_embeddings of false";
    const char *obstacle = find_rope_obstacle(self, decoder);
    return obstacle ? obstacle : find_layer_obstacle(self, decoder);
}

const gguf_target *gguf_target_choose(const config *file, const decoder_config *decoder) {
    for (size_t i = 0; i < COUNT_OF(CHOICES); i++) {
        if (CHOICES[i].family != decoder->family)
            continue;
        const char *obstacle = find_obstacle(CHOICES[i].own, decoder);
        if (!obstacle)
            return CHOICES[i].own;
        if (CHOICES[i].other && !find_obstacle(CHOICES[i].other, decoder))
            return CHOICES[i].other;
        ctx_set_error(file->c, HP_ERROR_FILE,
                      "%s has %s, which llama.cpp's %s cannot compute; run the model's folder with "
                      "hptrain or transformers instead",
                      file->path, obstacle, CHOICES[i].own->name);
        return NULL;
    }
    config_refuse(file, "in GGUF, the model_type", decoder->family->model_type);
    return NULL;
}
