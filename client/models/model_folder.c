/* hp_model_create, hp_model_load and the hash of the weights: builds and fills the model that a
 * Hugging Face folder describes. */
#include "models/model_folder.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files/checkpoint_v1.h"
#include "common/files/json_plain.h"
#include "hp/meta.h"
#include "models/architectures.h"
#include "models/base_weights.h"
#include "models/opened_folder.h"
#include "models/unlearnt.h"
#include "runtime/scoped_text.h"
#include "runtime/sized.h"

/* Programs store `settings_hash` in their checkpoints, so for the models that format version 1
 * knows it stays that version's hash. */
static void report_settings(hp_ctx *c, const json_t *settings, hp_model_info *info) {
    char *text = json_plain_dumps(settings, 0);
    if (!text)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for the model's settings");
    info->settings_json = text ? scoped_text_copy(c, text) : "";
    info->settings_hash = checkpoint_v1_knows_model(settings)
                              ? checkpoint_v1_hash_model(settings)
                              : XXH3_64bits(info->settings_json, strlen(info->settings_json));
    free(text);
}

static bool fill(hp_ctx *c, hp_module *model, import_source *source) {
    return source->weights.count > 0 ? import_load(c, source, model)
                                     : hp_module_init_parameters(c, model) == HP_OK;
}

/* Builds the model on meta first, so that no weight is drawn only to be overwritten. */
static void create(hp_ctx *c, opened_folder *self, hp_model_info *info, hp_module **out) {
    import_source *source = &self->source;
    hp_init_on_device_begin(c, "meta", true);
    json_t *settings = architectures_build(&self->settings.keys, info, out);
    hp_init_on_device_end(c);
    if (self->options.info && ctx_ok(c))
        report_settings(c, settings, info);
    json_decref(settings);
    info->takes_bytes = config_switch(&self->settings.keys, BYTE_TOKENS_KEY, false);
    source->refuses_heads = !self->options.as_in_0_1;
    if (ctx_ok(c) && opened_folder_find_weights(c, self) && source->weights.count > 0)
        info->has_weights = import_check(c, source, *out);
    if (ctx_ok(c) && source->keeps_adapter)
        adapter_attach(c, &source->beside, *out, self->options.adapter_dropout);
    source->warns = false; /* import_check has warned */
    bool stays_on_meta = c->mode.init.parameters == &meta_device;
    if (!stays_on_meta && hp_module_to_empty(c, *out, NULL, true) == HP_OK)
        fill(c, *out, source);
}

hp_status hp_model_create(hp_ctx *c, const char *folder, const hp_model_options *options,
                          hp_module **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "hp_model_create: out"))
        return hp_check(c);
    opened_folder opened;
    hp_model_info info = {0};
    if (opened_folder_read_settings(c, &opened, folder, options, false) &&
        model_config_check_supported(&opened.settings))
        create(c, &opened, &info, out);
    opened_folder_close(c, &opened);
    if (!ctx_ok(c) || !SIZED_WRITE(c, opened.options.info, &info, "hp_model_info")) {
        hp_module_destroy(c, *out);
        *out = NULL;
    }
    return hp_check(c);
}

hp_status hp_model_load_with(hp_ctx *c, hp_module *model, const char *folder,
                             const hp_model_options *options) {
    if (!ctx_require(c, model, "the model"))
        return hp_check(c);
    opened_folder opened;
    if (opened_folder_open(c, &opened, folder, options) && base_weights_load(c, model, folder))
        fill(c, model, &opened.source);
    opened_folder_close(c, &opened);
    return hp_check(c);
}

bool model_folder_load_one(hp_ctx *c, hp_module *model, const char *folder,
                           const hp_model_options *options, const tensor *value) {
    opened_folder opened;
    if (opened_folder_open(c, &opened, folder, options)) {
        opened.source.only = value;
        if (opened.source.weights.count == 0)
            ctx_set_error(c, HP_ERROR_FILE, "%s has no values, and %s has no weights",
                          value->parameter_path->text, folder);
        else
            import_load(c, &opened.source, model);
    }
    opened_folder_close(c, &opened);
    return ctx_ok(c);
}

hp_status hp_model_load(hp_ctx *c, hp_module *model, const char *folder) {
    return hp_model_load_with(c, model, folder, NULL);
}

static bool has_weights(hp_ctx *c, const char *folder) {
    model_config settings;
    bool names_file = model_config_open(c, &settings, folder, true) &&
                      config_has(&settings.keys, WEIGHTS_FILE_KEY);
    config_close(&settings.keys);
    return names_file || path_exists(path_in(folder, WEIGHTS_NAME).text) ||
           path_exists(path_in(folder, WEIGHTS_NAME ".index.json").text);
}

bool hp_model_is_adapter(hp_ctx *c, const char *folder, hp_adapter_info *info) {
    if (!ctx_require(c, folder, "the model's folder") ||
        !path_exists(path_in(folder, ADAPTER_SETTINGS_NAME).text) || has_weights(c, folder))
        return false;
    adapter stored;
    if (adapter_open(c, &stored, folder)) {
        hp_adapter_info found = adapter_describe(&stored);
        SIZED_WRITE(c, info, &found, "hp_adapter_info");
    }
    adapter_close(&stored);
    return ctx_ok(c);
}

hp_status hp_model_find_unlearnt(hp_ctx *c, hp_module *model, const char *folder,
                                 const hp_model_options *options, const hp_tokenizer *tokenizer,
                                 const int32_t *tokens, int64_t count, bool *is_unlearnt) {
    if (!ctx_require(c, model, "the model") || !ctx_require(c, tokenizer, "the tokenizer") ||
        count <= 0 || !ctx_require(c, tokens, "the list of tokens") ||
        !ctx_require(c, is_unlearnt, "hp_model_find_unlearnt: is_unlearnt"))
        return hp_check(c);
    memset(is_unlearnt, 0, (size_t)count * sizeof *is_unlearnt);
    opened_folder opened;
    if (opened_folder_open(c, &opened, folder, options))
        unlearnt_mark(c, &opened.source.weights, model, tokenizer, tokens, (size_t)count,
                      is_unlearnt);
    opened_folder_close(c, &opened);
    return hp_check(c);
}

/* Checkpoints store this hash, so an index or adapter that a folder lacks adds nothing to it. */
static uint64_t hash_source(hp_ctx *c, const import_source *source) {
    const weight_files *weights = &source->weights;
    uint64_t hash = weight_files_hash(c, weights->files, weights->count) + weights->index_hash;
    bool has_adapter = adapter_is_there(&source->beside);
    /* Every worker makes this call, as their folders may differ. */
    uint64_t parts[] = {weight_files_hash(c, &source->beside.weights, has_adapter ? 1 : 0),
                        source->beside.settings.hash};
    return has_adapter ? XXH3_64bits_withSeed(parts, sizeof parts, hash) : hash;
}

uint64_t hp_model_hash_weights_with(hp_ctx *c, const char *folder,
                                    const hp_model_options *options) {
    opened_folder opened;
    uint64_t hash =
        opened_folder_open(c, &opened, folder, options) ? hash_source(c, &opened.source) : 0;
    opened_folder_close(c, &opened);
    return ctx_ok(c) ? hash : 0;
}

uint64_t hp_model_hash_weights(hp_ctx *c, const char *folder) {
    return hp_model_hash_weights_with(c, folder, NULL);
}
