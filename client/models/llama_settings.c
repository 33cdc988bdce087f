/* Reads the config.json of Llama and of Qwen2. */
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "models/llama.h"

enum { USUAL_WINDOW = 4096, USUAL_FULL_LAYERS = 28 }; /* of Qwen2 */

static int64_t read_size(const config *file, const char *key, int64_t otherwise) {
    return config_integer(file, key, otherwise, 1, LARGEST_SIZE);
}

static bool check_supported(const config *file, const llama_settings *s) {
    hp_ctx *c = file->c;
    const char *activation = config_text(file, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s: hidden_act is \"%s\"; silu is supported", file->path,
                        activation);
    if (s->heads % s->kv_heads != 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: num_attention_heads (%" PRId64
                        ") is not a multiple of num_key_value_heads (%" PRId64 ")",
                        file->path, s->heads, s->kv_heads);
    if (!config_has(file, "head_dim") && s->hidden_size % s->heads != 0)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: hidden_size (%" PRId64
                        ") is not a multiple of num_attention_heads (%" PRId64 ")",
                        file->path, s->hidden_size, s->heads);
    if (s->head_dim % 2 != 0 || s->head_dim > LLAMA_WIDEST_HEAD)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s: a head's width must be even and at most %d, not %" PRId64, file->path,
                        LLAMA_WIDEST_HEAD, s->head_dim);
    return ctx_ok(c);
}

/* As in torch.nn.Embedding, a negative id counts from the end. No input has one past the end. */
static void read_padding(const config *file, llama_settings *s) {
    int64_t id = config_integer(file, "pad_token_id", s->vocab_size, INT32_MIN, INT32_MAX);
    s->has_pad_token = id >= -s->vocab_size && id < s->vocab_size;
    s->pad_token_id = s->has_pad_token ? (id + s->vocab_size) % s->vocab_size : 0;
}

/* `s` comes with the sizes that the architecture has by default, and with its biases. */
static void build(const config *file, llama_settings *s, hp_model_info *facts, hp_module **out) {
    s->vocab_size = read_size(file, "vocab_size", s->vocab_size);
    s->max_position_embeddings =
        read_size(file, "max_position_embeddings", s->max_position_embeddings);
    s->hidden_size = read_size(file, "hidden_size", 4096);
    s->intermediate_size = read_size(file, "intermediate_size", s->intermediate_size);
    s->layers = config_integer(file, "num_hidden_layers", 32, 1, MOST_LAYERS);
    s->heads = read_size(file, "num_attention_heads", 32);
    if (s->kv_heads == 0 || json_is_null(json_object_get(file->root, "num_key_value_heads")))
        s->kv_heads = s->heads;
    s->kv_heads = read_size(file, "num_key_value_heads", s->kv_heads);
    s->head_dim = read_size(file, "head_dim", s->hidden_size / s->heads);
    s->tie_word_embeddings = config_switch(file, "tie_word_embeddings", false);
    s->rms_norm_eps = config_number(file, "rms_norm_eps", 1e-6, 1e-30, 1);
    s->init_std = config_number(file, "initializer_range", 0.02, 0, 100);
    s->attention_dropout = config_number(file, "attention_dropout", 0, 0, 1);
    read_padding(file, s);
    if (check_supported(file, s) && rope_read(file, s->max_position_embeddings, &s->rope) &&
        llama_create(file->c, s, out) == HP_OK)
        llama_split(file->c, s, *out);
    *facts = (hp_model_info){.vocabulary = s->vocab_size,
                             .max_length = s->max_position_embeddings,
                             .settings_hash = builder_hash_settings(s, sizeof *s),
                             .blocks = "model.layers.*"};
}

void llama_build(const config *file, hp_model_info *facts, hp_module **out) {
    llama_settings s = {
        .vocab_size = 32000, .max_position_embeddings = 2048, .intermediate_size = 11008};
    s.has_qkv_bias = config_switch(file, "attention_bias", false);
    s.has_output_bias = s.has_qkv_bias;
    s.mlp_bias = config_switch(file, "mlp_bias", false);
    build(file, &s, facts, out);
}

static bool has_sliding_layer(const config *file, const llama_settings *s) {
    const json_t *types = json_object_get(file->root, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            return true;
    }
    return !json_is_array(types) && config_switch(file, "use_sliding_window", false) &&
           !json_is_null(json_object_get(file->root, "sliding_window")) &&
           config_integer(file, "max_window_layers", USUAL_FULL_LAYERS, 0, INT32_MAX) < s->layers;
}

/* A window that holds all of the model's positions hides nothing. */
static void check_no_window(const config *file, const llama_settings *s) {
    if (has_sliding_layer(file, s) && config_integer(file, "sliding_window", USUAL_WINDOW, 0,
                                                     INT32_MAX) < s->max_position_embeddings)
        config_refuse(file, "a sliding window, by", "use_sliding_window or layer_types,");
}

void qwen2_build(const config *file, hp_model_info *facts, hp_module **out) {
    llama_settings s = {.vocab_size = 151936,
                        .max_position_embeddings = 32768,
                        .intermediate_size = 22016,
                        .kv_heads = 32,
                        .has_qkv_bias = true};
    build(file, &s, facts, out);
    check_no_window(file, &s);
}
