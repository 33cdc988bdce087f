/* Reads GPT-2's config.json, and lists its settings for a checkpoint. */
#include <inttypes.h>
#include <string.h>

#include "models/gpt2.h"

/* `transformers` also takes the name that other architectures use. */
static int64_t read_size(const config *file, const char *key, const char *alias, int64_t otherwise,
                         int64_t maximum) {
    return config_integer(file, config_has(file, alias) ? alias : key, otherwise, 1, maximum);
}

static bool check_supported(const config *file, const gpt2_settings *s) {
    hp_ctx *c = file->c;
    const char *activation = config_text(file, "activation_function", "gelu_new");
    if (strcmp(activation, "gelu_new") != 0 && strcmp(activation, "gelu_pytorch_tanh") != 0)
        return CTX_FAIL(
            c, HP_ERROR_FILE,
            "%s: activation_function is \"%s\"; gelu_new and gelu_pytorch_tanh are supported",
            file->path, activation);
    config_refuse_switch(file, "add_cross_attention");
    if (s->hidden_size % s->heads != 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: n_embd (%" PRId64 ") is not a multiple of n_head (%" PRId64 ")",
                        file->path, s->hidden_size, s->heads);
    return ctx_ok(c);
}

static bool read_settings(const config *file, gpt2_settings *out) {
    out->vocab_size = config_integer(file, "vocab_size", 50257, 1, LARGEST_SIZE);
    out->max_position_embeddings =
        read_size(file, "n_positions", "max_position_embeddings", 1024, LARGEST_SIZE);
    out->hidden_size = read_size(file, "n_embd", "hidden_size", 768, LARGEST_SIZE);
    out->intermediate_size = config_integer(file, "n_inner", 4 * out->hidden_size, 1, LARGEST_SIZE);
    out->layers = read_size(file, "n_layer", "num_hidden_layers", 12, MOST_LAYERS);
    out->heads = read_size(file, "n_head", "num_attention_heads", 12, LARGEST_SIZE);
    out->tie_word_embeddings = config_switch(file, "tie_word_embeddings", true);
    out->scale_attn_weights = config_switch(file, "scale_attn_weights", true);
    out->scale_attn_by_inverse_layer_idx =
        config_switch(file, "scale_attn_by_inverse_layer_idx", false);
    out->layer_norm_epsilon = config_number(file, "layer_norm_epsilon", 1e-5, 1e-30, 1);
    out->init_std = config_number(file, "initializer_range", 0.02, 0, 100);
    out->embd_pdrop = config_number(file, "embd_pdrop", 0.1, 0, 1);
    out->attn_pdrop = config_number(file, "attn_pdrop", 0.1, 0, 1);
    out->resid_pdrop = config_number(file, "resid_pdrop", 0.1, 0, 1);
    return check_supported(file, out);
}

static json_t *describe(const gpt2_settings *s) {
    /* clang-format off */
    return json_pack("{ss sI sI sI sI sI sI sb sb sb sf sf sf sf sf}",
                     "model_type", "gpt2",
                     "vocab_size", (json_int_t)s->vocab_size,
                     "n_positions", (json_int_t)s->max_position_embeddings,
                     "n_embd", (json_int_t)s->hidden_size,
                     "n_inner", (json_int_t)s->intermediate_size,
                     "n_layer", (json_int_t)s->layers,
                     "n_head", (json_int_t)s->heads,
                     "tie_word_embeddings", s->tie_word_embeddings,
                     "scale_attn_weights", s->scale_attn_weights,
                     "scale_attn_by_inverse_layer_idx", s->scale_attn_by_inverse_layer_idx,
                     "layer_norm_epsilon", s->layer_norm_epsilon,
                     "initializer_range", s->init_std,
                     "embd_pdrop", s->embd_pdrop,
                     "attn_pdrop", s->attn_pdrop,
                     "resid_pdrop", s->resid_pdrop);
    /* clang-format on */
}

json_t *gpt2_build(const config *file, hp_model_info *info, hp_module **out) {
    gpt2_settings s = {0};
    if (read_settings(file, &s) && gpt2_create(file->c, &s, out) == HP_OK)
        gpt2_split(file->c, &s, *out);
    *info = (hp_model_info){.vocabulary = s.vocab_size,
                            .max_length = s.max_position_embeddings,
                            .blocks = "transformer.h.*"};
    return describe(&s);
}
