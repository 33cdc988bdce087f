/* Opens config.json, and refuses what no architecture of ours has. */
#include "models/model_config.h"

#include <fnmatch.h>
#include <jansson.h>

#include "models/multimodal.h"

bool model_config_open(hp_ctx *c, model_config *self, const char *folder, bool is_optional) {
    self->path = path_in(folder, "config.json");
    return (is_optional ? config_open_if_there : config_open)(c, &self->keys, self->path.text,
                                                              CONFIG_SETTINGS_LIMIT);
}

void model_config_migrate_0_1(model_config *self) {
    static const char *const UNREAD[] = {
        "architectures", "configuration_files", "layer_types",   "original_max_position_embeddings",
        "pad_token_id",  "per_layer_config",    WEIGHTS_FILE_KEY};
    config *keys = &self->keys;
    for (size_t i = 0; i < COUNT_OF(UNREAD); i++)
        json_object_del(keys->root, UNREAD[i]);
    if (config_has(keys, "rope_scaling")) /* even an empty one */
        json_object_del(keys->root, "rope_parameters");
    json_object_del(json_object_get(keys->root, "rope_parameters"), "full_attention");
    if (!config_has(keys, "num_key_value_heads")) /* null was as good as missing */
        json_object_del(keys->root, "num_key_value_heads");
}

/* A class without any head is fine where the output is tied to the embedding. */
static bool is_language_model(const config *keys, const char *class) {
    static const char HEADLESS[] =
        "@(GPT2|Gemma[23]?(Text)|Granite|Llama|Mi?(ni)stral|Olmo2|Phi3|Qwen[23]|SmolLM3)Model";
    return fnmatch("*@(ForCausalLM|LMHeadModel)", class, FNM_EXTMATCH) == 0 ||
           fnmatch(HEADLESS, class, FNM_EXTMATCH) == 0 ||
           (multimodal_is(keys) && fnmatch("*ForConditionalGeneration", class, 0) == 0);
}

static bool check_architectures(const config *keys) {
    const json_t *classes = json_object_get(keys->root, "architectures");
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const char *class = json_string_value(json_array_get(classes, i));
        if (class && !is_language_model(keys, class))
            return CTX_FAIL(keys->c, HP_ERROR_FILE,
                            "%s: architectures has %s, whose head would be lost; only causal "
                            "language models are supported",
                            keys->path, class);
    }
    return true;
}

static bool check_settings(const config *keys) {
    static const char *const REFUSED[] = {"configuration_files", "per_layer_config"};
    if (!config_switch(keys, "is_causal", true))
        return config_refuse(keys, "a model with", "\"is_causal\": false");
    if (config_has(keys, "quantization_config"))
        return config_refuse(keys, "a model with a", "quantization_config");
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++)
        if (config_is_set(keys, REFUSED[i]))
            return config_refuse(keys, "the setting", REFUSED[i]);
    return ctx_ok(keys->c);
}

bool model_config_check_supported(const model_config *self) {
    const config *keys = &self->keys;
    if (multimodal_is(keys)) {
        config text = config_section(keys, "text_config");
        check_settings(&text);
    }
    return check_settings(keys) && check_architectures(keys);
}
