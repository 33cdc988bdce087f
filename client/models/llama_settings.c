/* Reads the config.json of Llama and of Qwen2. */
#include <inttypes.h>
#include <string.h>

#include "models/llama.h"

static int64_t read_size(const config *file, const char *key, int64_t otherwise) {
    return config_integer(file, key, otherwise, 1, LARGEST_SIZE);
}

static bool check_supported(const config *file, const llama_settings *s) {
    hp_ctx *c = file->c;
    const char *activation = config_text(file, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s: hidden_act is \"%s\"; silu is supported", file->path,
                        activation);
    if (s->heads % s->key_heads != 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: num_attention_heads (%" PRId64
                        ") is not a multiple of num_key_value_heads (%" PRId64 ")",
                        file->path, s->heads, s->key_heads);
    if (!config_has(file, "head_dim") && s->width % s->heads != 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: hidden_size (%" PRId64
                        ") is not a multiple of num_attention_heads (%" PRId64 ")",
                        file->path, s->width, s->heads);
    if (s->head_width % 2 != 0 || s->head_width > LLAMA_WIDEST_HEAD)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: a head's width must be even and at most %d, not %" PRId64, file->path,
                        LLAMA_WIDEST_HEAD, s->head_width);
    return ctx_ok(c);
}

/* `s` comes with the sizes that the architecture has by default, and with its biases. */
static void build(const config *file, llama_settings *s, hp_model_info *facts, hp_module **out) {
    s->vocabulary = read_size(file, "vocab_size", s->vocabulary);
    s->max_length = read_size(file, "max_position_embeddings", s->max_length);
    s->width = read_size(file, "hidden_size", 4096);
    s->inner_width = read_size(file, "intermediate_size", s->inner_width);
    s->layers = config_integer(file, "num_hidden_layers", 32, 1, MOST_LAYERS);
    s->heads = read_size(file, "num_attention_heads", 32);
    s->key_heads = read_size(file, "num_key_value_heads", s->key_heads ? s->key_heads : s->heads);
    s->head_width = read_size(file, "head_dim", s->width / s->heads);
    s->ties_embeddings = config_switch(file, "tie_word_embeddings", false);
    s->norm_epsilon = config_number(file, "rms_norm_eps", 1e-6, 1e-30, 1);
    s->init_spread = config_number(file, "initializer_range", 0.02, 0, 100);
    s->attention_dropout = config_number(file, "attention_dropout", 0, 0, 1);
    if (check_supported(file, s) && rope_read(file, &s->rope) &&
        llama_create(file->c, s, out) == HP_OK)
        llama_split(file->c, s, *out);
    *facts = (hp_model_info){.vocabulary = s->vocabulary,
                             .max_length = s->max_length,
                             .settings_hash = builder_hash_settings(s, sizeof *s),
                             .blocks = "model.layers.*"};
}

void llama_build(const config *file, hp_model_info *facts, hp_module **out) {
    llama_settings s = {.vocabulary = 32000, .max_length = 2048, .inner_width = 11008};
    s.has_qkv_bias = config_switch(file, "attention_bias", false);
    s.has_output_bias = s.has_qkv_bias;
    s.has_mlp_bias = config_switch(file, "mlp_bias", false);
    build(file, &s, facts, out);
}

void qwen2_build(const config *file, hp_model_info *facts, hp_module **out) {
    llama_settings s = {.vocabulary = 151936,
                        .max_length = 32768,
                        .inner_width = 22016,
                        .key_heads = 32,
                        .has_qkv_bias = true};
    config_refuse_switch(file, "use_sliding_window");
    build(file, &s, facts, out);
}
