/* Reads the config.json of Llama and of Qwen2, and lists their settings for a checkpoint. */
#include <inttypes.h>
#include <string.h>

#include "models/llama.h"

enum { DEFAULT_WINDOW = 4096, DEFAULT_FULL_LAYERS = 28 }; /* of Qwen2 */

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
    if (s->head_dim % 2 != 0 || s->head_dim > LLAMA_LARGEST_HEAD_DIM)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s: head_dim must be even and at most %d, not %" PRId64,
                        file->path, LLAMA_LARGEST_HEAD_DIM, s->head_dim);
    return ctx_ok(c);
}

/* As in torch.nn.Embedding, a negative id counts from the end. No input has one past the end. */
static void read_padding(const config *file, llama_settings *s) {
    int64_t id = config_integer(file, "pad_token_id", s->vocab_size, INT32_MIN, INT32_MAX);
    s->has_pad_token = id >= -s->vocab_size && id < s->vocab_size;
    s->pad_token_id = s->has_pad_token ? (id + s->vocab_size) % s->vocab_size : 0;
}

/* `s` comes with the sizes that the architecture has by default, and with its biases. */
static void build(const config *file, llama_settings *s, hp_model_info *info, hp_module **out) {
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
    *info = (hp_model_info){.vocabulary = s->vocab_size,
                            .max_length = s->max_position_embeddings,

                            .blocks = "model.layers.*"};
}

/* Moves the keys of `more` to `keys`, and returns that. Either is NULL for lack of memory. */
static json_t *add_keys(json_t *keys, json_t *more) {
    if (json_object_update_new(keys, more) == 0)
        return keys;
    json_decref(keys);
    return NULL;
}

/* Lists all the settings but the biases, which only Llama's config.json can choose. */
static json_t *describe(const char *model_type, const llama_settings *s) {
    /* clang-format off */
    json_t *keys = json_pack("{ss sI sI sI sI sI sI sI sI sb sf sf sf so}",
        "model_type", model_type,
        "vocab_size", (json_int_t)s->vocab_size,
        "max_position_embeddings", (json_int_t)s->max_position_embeddings,
        "hidden_size", (json_int_t)s->hidden_size,
        "intermediate_size", (json_int_t)s->intermediate_size,
        "num_hidden_layers", (json_int_t)s->layers,
        "num_attention_heads", (json_int_t)s->heads,
        "num_key_value_heads", (json_int_t)s->kv_heads,
        "head_dim", (json_int_t)s->head_dim,
        "tie_word_embeddings", s->tie_word_embeddings,
        "rms_norm_eps", s->rms_norm_eps,
        "initializer_range", s->init_std,
        "attention_dropout", s->attention_dropout,
        "pad_token_id", s->has_pad_token ? json_integer(s->pad_token_id) : json_null());
    /* clang-format on */
    return add_keys(keys, rope_describe(&s->rope));
}

json_t *llama_build(const config *file, hp_model_info *info, hp_module **out) {
    llama_settings s = {
        .vocab_size = 32000, .max_position_embeddings = 2048, .intermediate_size = 11008};
    s.has_qkv_bias = config_switch(file, "attention_bias", false);
    s.has_output_bias = s.has_qkv_bias;
    s.mlp_bias = config_switch(file, "mlp_bias", false);
    build(file, &s, info, out);
    return add_keys(describe("llama", &s),
                    json_pack("{sb sb}", "attention_bias", s.has_qkv_bias, "mlp_bias", s.mlp_bias));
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
           config_integer(file, "max_window_layers", DEFAULT_FULL_LAYERS, 0, INT32_MAX) < s->layers;
}

/* A window that holds all of the model's positions hides nothing. */
static void check_no_window(const config *file, const llama_settings *s) {
    if (has_sliding_layer(file, s) && config_integer(file, "sliding_window", DEFAULT_WINDOW, 0,
                                                     INT32_MAX) < s->max_position_embeddings)
        config_refuse(file, "a sliding window, by", "use_sliding_window or layer_types,");
}

json_t *qwen2_build(const config *file, hp_model_info *info, hp_module **out) {
    llama_settings s = {.vocab_size = 151936,
                        .max_position_embeddings = 32768,
                        .intermediate_size = 22016,
                        .kv_heads = 32,
                        .has_qkv_bias = true};
    build(file, &s, info, out);
    check_no_window(file, &s);
    return describe("qwen2", &s);
}
