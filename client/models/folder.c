/* Builds the model that a Hugging Face folder describes. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "hp/meta.h"
#include "models/gpt2.h"
#include "models/import.h"
#include "models/llama.h"
#include "runtime/sized.h"

static bool check_folder(hp_ctx *c, const char *folder) {
    struct stat status;
    if (!ctx_require(c, folder, "the model's folder"))
        return false;
    if (stat(folder, &status) != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open the model folder %s: %s", folder,
                        strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s is a file; the model is the folder that holds config.json", folder);
    if (path_exists(path_in(folder, "adapter_config.json").text) &&
        !path_exists(path_in(folder, "config.json").text))
        return CTX_FAIL(c, HP_ERROR_FILE, "%s holds only an adapter; give the merged model",
                        folder);
    return true;
}

static const struct {
    const char *type;
    model_builder *build;
} ARCHITECTURES[] = {{"gpt2", gpt2_build}, {"llama", llama_build}, {"qwen2", qwen2_build}};

#define SUPPORTED "gpt2, llama and qwen2 are supported"

static void build(const config *file, hp_model_info *facts, hp_module **out) {
    const char *type = config_text(file, "model_type", NULL);
    if (!config_switch(file, "is_causal", true))
        config_refuse(file, "a model without", "is_causal");
    if (config_has(file, "quantization_config"))
        config_refuse(file, "a model with a", "quantization_config");
    for (size_t i = 0; type && i < COUNT_OF(ARCHITECTURES); i++) {
        if (strcmp(type, ARCHITECTURES[i].type) == 0) {
            ARCHITECTURES[i].build(file, facts, out);
            return;
        }
    }
    if (type)
        ctx_set_error(file->c, HP_ERROR_FILE, "%s: model_type is \"%s\"; " SUPPORTED, file->path,
                      type);
    else
        ctx_set_error(file->c, HP_ERROR_FILE, "%s has no model_type; " SUPPORTED, file->path);
}

static bool fill(hp_ctx *c, hp_module *model, const weight_files *weights, const char *folder) {
    return weights->count > 0 ? import_load(c, weights, model, folder)
                              : hp_module_init_parameters(c, model) == HP_OK;
}

/* On meta first, so that no weight is drawn only to be overwritten. */
static void create(const config *file, const char *folder, hp_model_info *facts, hp_module **out) {
    hp_ctx *c = file->c;
    hp_init_on_device_begin(c, "meta", true);
    build(file, facts, out);
    hp_init_on_device_end(c);
    weight_files weights = {0};
    if (ctx_ok(c) && weight_files_open(c, &weights, folder) && weights.count > 0)
        facts->has_weights = import_check(c, &weights, *out, folder);
    bool stays_on_meta = c->mode.init.parameters_on_meta & 1;
    if (!stays_on_meta && hp_module_to_empty(c, *out, NULL, true) == HP_OK)
        fill(c, *out, &weights, folder);
    weight_files_close(c, &weights);
}

hp_status hp_model_create(hp_ctx *c, const char *folder, const hp_model_options *given,
                          hp_module **out) {
    hp_model_options options;
    if (out)
        *out = NULL;
    if (!ctx_require(c, out, "the place for the model") ||
        !SIZED_READ(c, &options, given, "hp_model_options") || !check_folder(c, folder))
        return hp_check(c);
    file_path path = path_in(folder, "config.json");
    config file;
    hp_model_info facts = {0};
    if (config_open(c, &file, path.text))
        create(&file, folder, &facts, out);
    config_close(&file);
    if (!ctx_ok(c) || !SIZED_WRITE(c, options.info, &facts, "hp_model_info")) {
        hp_module_destroy(c, *out);
        *out = NULL;
    }
    return c->status;
}

hp_status hp_model_load(hp_ctx *c, hp_module *model, const char *folder) {
    weight_files weights = {0};
    if (ctx_require(c, model, "the model") && check_folder(c, folder) &&
        weight_files_open(c, &weights, folder))
        fill(c, model, &weights, folder);
    weight_files_close(c, &weights);
    return hp_check(c);
}

uint64_t hp_model_hash_weights(hp_ctx *c, const char *folder) {
    weight_files weights = {0};
    uint64_t hash = check_folder(c, folder) && weight_files_open(c, &weights, folder)
                        ? weight_files_hash(c, &weights)
                        : 0;
    weight_files_close(c, &weights);
    return hash;
}
