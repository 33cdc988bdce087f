/* Reads the keys of config.json that all decoders have, and those that several families share. */
#include "models/decoder/config.h"

#include <inttypes.h>
#include <string.h>

#define FULL_LAYER "full_attention"
#define SLIDING_LAYER "sliding_attention"

static const double SMALLEST_MULTIPLIER = 1e-9;
static const double LARGEST_MULTIPLIER = 1e9;

/* The first name of each activation is the one that is kept. */
static const struct {
    const char *name;
    gate_activation activation;
} ACTIVATIONS[] = {
    {.name = "silu", .activation = GATE_SILU},
    {.name = "swish", .activation = GATE_SILU},
    {.name = "gelu_pytorch_tanh", .activation = GATE_GELU_TANH},
    {.name = "gelu_new", .activation = GATE_GELU_TANH},
    {.name = "gelu", .activation = GATE_GELU},
    {.name = "relu", .activation = GATE_RELU},
};

/* ---- The keys that all have ---- */

static const char *name_activation(gate_activation activation) {
    size_t i = 0;
    while (ACTIVATIONS[i].activation != activation)
        i++;
    return ACTIVATIONS[i].name;
}

static void read_activation(config_reader *reader, const char *key, decoder_settings *s) {
    const config *file = &reader->file;
    const char *name = config_text(file, key, name_activation(s->activation));
    size_t i = 0;
    while (i < COUNT_OF(ACTIVATIONS) && strcmp(name, ACTIVATIONS[i].name) != 0)
        i++;
    if (i < COUNT_OF(ACTIVATIONS))
        s->activation = ACTIVATIONS[i].activation;
    else
        ctx_set_error(file->c, HP_ERROR_FILE,
                      "%s: %s is \"%s\"; silu, gelu_pytorch_tanh, gelu and relu are supported",
                      file->path, key, name);
    config_reader_keep(reader, key, json_string(name_activation(s->activation)));
}

static void read_size(config_reader *reader, const char *key, int64_t *size) {
    *size = config_reader_integer(reader, key, *size, 1, LARGEST_SIZE);
}

static bool check_multiple(const config *file, const char *key, int64_t size,
                           const char *divisor_key, int64_t divisor) {
    return size % divisor == 0 ||
           CTX_FAIL(file->c, HP_ERROR_FILE,
                    "%s: %s (%" PRId64 ") is not a multiple of %s (%" PRId64 ")", file->path, key,
                    size, divisor_key, divisor);
}

static bool read_heads(config_reader *reader, decoder_settings *s) {
    const config *file = &reader->file;
    read_size(reader, "num_attention_heads", &s->heads);
    if (s->kv_heads == 0 || config_reader_has_null(reader, "num_key_value_heads"))
        s->kv_heads = s->heads;
    read_size(reader, "num_key_value_heads", &s->kv_heads);
    check_multiple(file, "num_attention_heads", s->heads, "num_key_value_heads", s->kv_heads);
    if (s->head_dim == 0 && !config_has(file, "head_dim")) {
        check_multiple(file, "hidden_size", s->hidden_size, "num_attention_heads", s->heads);
        s->head_dim = s->hidden_size / s->heads;
    }
    read_size(reader, "head_dim", &s->head_dim);
    if (s->head_dim % 2 != 0 || s->head_dim / 2 > ROPE_MOST_PAIRS)
        return CTX_FAIL(file->c, HP_ERROR_FILE,
                        "%s: head_dim must be even and at most %d, not %" PRId64, file->path,
                        2 * ROPE_MOST_PAIRS, s->head_dim);
    return ctx_ok(file->c);
}

/* As in torch.nn.Embedding, a negative id counts from the end. No input has one past the end. */
static void read_padding(config_reader *reader, decoder_settings *s) {
    bool has_default = s->has_pad_token && !config_reader_has_null(reader, "pad_token_id");
    int64_t id =
        config_integer(&reader->file, "pad_token_id", has_default ? s->pad_token_id : s->vocab_size,
                       INT32_MIN, INT32_MAX);
    s->has_pad_token = id >= -s->vocab_size && id < s->vocab_size;
    s->pad_token_id = s->has_pad_token ? (id + s->vocab_size) % s->vocab_size : 0;
    config_reader_keep(reader, "pad_token_id",
                       s->has_pad_token ? json_integer(s->pad_token_id) : json_null());
}

static bool read_text_model(config_reader *reader, decoder_config *self) {
    const decoder_family *family = self->family;
    decoder_settings *s = &self->settings;
    read_size(reader, "vocab_size", &s->vocab_size);
    read_size(reader, "max_position_embeddings", &s->max_position_embeddings);
    read_size(reader, "hidden_size", &s->hidden_size);
    read_size(reader, "intermediate_size", &s->intermediate_size);
    s->layers = config_reader_integer(reader, "num_hidden_layers", s->layers, 1, MOST_LAYERS);
    if (!read_heads(reader, s))
        return false;
    s->tie_word_embeddings =
        config_reader_switch(reader, "tie_word_embeddings", s->tie_word_embeddings);
    s->rms_norm_eps = config_reader_number(reader, "rms_norm_eps", s->rms_norm_eps, 1e-30, 1);
    s->init_std = config_reader_number(reader, "initializer_range", 0.02, 0, 100);
    s->attention_dropout = config_reader_number(reader, "attention_dropout", 0, 0, 1);
    read_padding(reader, s);
    read_activation(reader, family->activation_key ? family->activation_key : "hidden_act", s);
    rope_model model = {
        .rules = &family->rope, .head_dim = s->head_dim, .max_length = s->max_position_embeddings};
    if (rope_read(reader, &model, &self->rope, &self->sliding_rope) && family->read_own)
        family->read_own(reader, self);
    return ctx_ok(reader->file.c);
}

/* The head of a multimodal model is outside its text part, so the top decides whether it is tied.
 */
bool decoder_config_read(config_reader *reader, const decoder_family *family, decoder_config *out) {
    *out = (decoder_config){.family = family, .settings = *family->defaults};
    if (!family->is_multimodal)
        return read_text_model(reader, out);
    config_reader text = {.file = config_section(&reader->file, "text_config"),
                          .used = reader->used};
    read_text_model(&text, out);
    out->settings.tie_word_embeddings =
        config_reader_switch(reader, "tie_word_embeddings", out->settings.tie_word_embeddings);
    return ctx_ok(reader->file.c);
}

const char *decoder_config_blocks(const decoder_config *self) {
    return self->family->is_multimodal ? "model.language_model.layers.*" : "model.layers.*";
}

/* ---- The keys that some have ---- */

void decoder_read_attention_bias(config_reader *reader, decoder_config *self) {
    self->settings.has_qkv_bias = config_reader_switch(reader, "attention_bias", false);
    self->settings.has_output_bias = self->settings.has_qkv_bias;
}

double decoder_read_multiplier(config_reader *reader, const char *key, double otherwise) {
    return config_reader_number(reader, key, otherwise, SMALLEST_MULTIPLIER, LARGEST_MULTIPLIER);
}

double decoder_read_cap(config_reader *reader, const char *key, double otherwise) {
    return decoder_read_multiplier(reader, key,
                                   config_reader_has_null(reader, key) ? 0 : otherwise);
}

int64_t decoder_find_window(const config_reader *reader, int64_t otherwise) {
    return config_reader_has_null(reader, "sliding_window")
               ? 0
               : config_integer(&reader->file, "sliding_window", otherwise, 1, INT32_MAX);
}

void decoder_read_layer_types(config_reader *reader, decoder_config *self) {
    const config *file = &reader->file;
    if (!config_has(file, "layer_types"))
        return;
    size_t count = config_count(file, "layer_types");
    if (count != (size_t)self->settings.layers)
        ctx_set_error(file->c, HP_ERROR_FILE,
                      "%s: layer_types has %zu layers, but num_hidden_layers is %" PRId64,
                      file->path, count, self->settings.layers);
    const json_t *types = json_object_get(file->root, "layer_types");
    for (size_t i = 0; i < count && ctx_ok(file->c); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        self->layers[i].is_sliding = type && strcmp(type, SLIDING_LAYER) == 0;
        if (!self->layers[i].is_sliding && (!type || strcmp(type, FULL_LAYER) != 0))
            ctx_set_error(file->c, HP_ERROR_FILE,
                          "%s: layer_types has %s; " FULL_LAYER " and " SLIDING_LAYER
                          " are supported",
                          file->path, type ? type : "an item that is no string");
    }
}

/* The layer_types that config.json would have, as a new array; NULL for lack of memory. */
static json_t *list_layer_types(const decoder_config *self) {
    json_t *types = json_array();
    int failures = 0;
    for (int64_t i = 0; i < self->settings.layers; i++)
        failures |= json_array_append_new(
            types, json_string(self->layers[i].is_sliding ? SLIDING_LAYER : FULL_LAYER));
    if (failures == 0)
        return types;
    json_decref(types);
    return NULL;
}

/* A window that holds all of the model's positions hides nothing, and counts as none. */
void decoder_set_window(config_reader *reader, decoder_config *self, int64_t window) {
    decoder_settings *s = &self->settings;
    bool has_sliding = false;
    for (int64_t i = 0; i < s->layers; i++)
        has_sliding = has_sliding || self->layers[i].is_sliding;
    if (has_sliding && window == 0)
        ctx_set_error(reader->file.c, HP_ERROR_FILE,
                      "%s: some layer_types need a sliding window, but sliding_window is null or "
                      "use_sliding_window is off",
                      reader->file.path);
    s->sliding_window = has_sliding && window < s->max_position_embeddings ? window : 0;
    config_reader_keep(reader, "sliding_window",
                       s->sliding_window > 0 ? json_integer(s->sliding_window) : json_null());
    config_reader_keep(reader, "layer_types", list_layer_types(self));
}

void decoder_omit_later_keys(config_reader *reader, const decoder_config *self) {
    if (self->settings.activation == GATE_SILU)
        json_object_del(reader->used, "hidden_act");
    if (self->settings.sliding_window == 0) {
        json_object_del(reader->used, "sliding_window");
        json_object_del(reader->used, "layer_types");
    }
}
