/* Reads GPT-2's config.json. */
#include <inttypes.h>
#include <string.h>

#include "models/decoder/config.h"
#include "models/gpt2.h"

/* `transformers` also takes the name that other architectures use. */
static int64_t read_size(config_reader *reader, const char *key, const char *alias,
                         int64_t otherwise, int64_t maximum) {
    const config *file = &reader->file;
    int64_t size =
        config_integer(file, config_has(file, alias) ? alias : key, otherwise, 1, maximum);
    config_reader_keep(reader, key, json_integer(size));
    return size;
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

bool gpt2_read(config_reader *reader, gpt2_settings *out) {
    out->vocab_size = config_reader_integer(reader, "vocab_size", 50257, 1, LARGEST_SIZE);
    out->max_position_embeddings =
        read_size(reader, "n_positions", "max_position_embeddings", 1024, LARGEST_SIZE);
    out->hidden_size = read_size(reader, "n_embd", "hidden_size", 768, LARGEST_SIZE);
    out->intermediate_size =
        config_reader_integer(reader, "n_inner", 4 * out->hidden_size, 1, LARGEST_SIZE);
    out->layers = read_size(reader, "n_layer", "num_hidden_layers", 12, MOST_LAYERS);
    out->heads = read_size(reader, "n_head", "num_attention_heads", 12, LARGEST_SIZE);
    out->tie_word_embeddings = config_reader_switch(reader, "tie_word_embeddings", true);
    out->scale_attn_weights = config_reader_switch(reader, "scale_attn_weights", true);
    out->scale_attn_by_inverse_layer_idx =
        config_reader_switch(reader, "scale_attn_by_inverse_layer_idx", false);
    out->layer_norm_epsilon = config_reader_number(reader, "layer_norm_epsilon", 1e-5, 1e-30, 1);
    out->init_std = config_reader_number(reader, "initializer_range", 0.02, 0, 100);
    out->embd_pdrop = config_reader_number(reader, "embd_pdrop", 0.1, 0, 1);
    out->attn_pdrop = config_reader_number(reader, "attn_pdrop", 0.1, 0, 1);
    out->resid_pdrop = config_reader_number(reader, "resid_pdrop", 0.1, 0, 1);
    return check_supported(&reader->file, out);
}
