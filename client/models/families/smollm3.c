/* SmolLM3, a Llama in which some layers have no RoPE. */
#include <inttypes.h>

#include "models/families/families.h"

enum { DEFAULT_INTERVAL = 4 };

static const decoder_settings DEFAULTS = {
    .vocab_size = 128256,
    .max_position_embeddings = 32768,
    .hidden_size = 2048,
    .intermediate_size = 11008,
    .layers = 36,
    .heads = 16,
    .rms_norm_eps = 1e-6,
    .kv_heads = 4,
    .tie_word_embeddings = true,
    .has_pad_token = true,
    .pad_token_id = 128004,
};

/* Against its name, no_rope_layers has a 1 for each layer that has RoPE. */
static bool has_rope(const config *file, int64_t depth) {
    if (!config_has(file, "no_rope_layers")) {
        int64_t interval =
            config_integer(file, "no_rope_layer_interval", DEFAULT_INTERVAL, 1, INT32_MAX);
        return (depth + 1) % interval != 0;
    }
    const json_t *item =
        json_array_get(json_object_get(file->root, "no_rope_layers"), (size_t)depth);
    if (!json_is_number(item))
        ctx_set_error(file->c, HP_ERROR_FILE, "%s: no_rope_layers has no 0 or 1 for layer %" PRId64,
                      file->path, depth);
    return json_number_value(item) != 0;
}

static void read_own(config_reader *reader, decoder_config *self) {
    decoder_read_attention_bias(reader, self);
    self->settings.mlp_bias = config_reader_switch(reader, "mlp_bias", false);
    int64_t window = decoder_find_window(reader, 0);
    bool slides = config_switch(&reader->file, "use_sliding_window", false) && window > 0;
    json_t *listed = json_array();
    int failures = 0;
    for (int64_t i = 0; i < self->settings.layers; i++) {
        bool rotates = has_rope(&reader->file, i);
        self->layers[i] = (decoder_layer){.is_sliding = slides && !rotates, .skips_rope = !rotates};
        failures |= json_array_append_new(listed, json_integer(rotates));
    }
    config_reader_keep(reader, "no_rope_layers", failures == 0 ? json_incref(listed) : NULL);
    json_decref(listed);
    decoder_read_layer_types(reader, self);
    decoder_set_window(reader, self, window);
}

const decoder_family FAMILY_SMOLLM3 = {
    .model_type = "smollm3", .defaults = &DEFAULTS, .rope = {.theta = 2e6}, .read_own = read_own};
