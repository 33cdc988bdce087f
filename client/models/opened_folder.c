/* Opens a Hugging Face folder's settings, its weights and any adapter on top of them. */
#include "models/opened_folder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "models/multimodal.h"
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
    if (path_exists(path_in(folder, ADAPTER_SETTINGS_NAME).text) &&
        !path_exists(path_in(folder, "config.json").text))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s holds only an adapter; give its base model's folder, and this one as "
                        "the adapter",
                        folder);
    return true;
}

bool opened_folder_read_settings(hp_ctx *c, opened_folder *self, const char *folder,
                                 const hp_model_options *given, bool is_optional) {
    *self = (opened_folder){.source = {.folder = folder}};
    if (!SIZED_READ(c, &self->options, given, "hp_model_options") || !check_folder(c, folder) ||
        !model_config_open(c, &self->settings, folder, is_optional))
        return false;
    if (self->options.as_in_0_1)
        model_config_migrate_0_1(&self->settings);
    return true;
}

static bool open_adapter(hp_ctx *c, opened_folder *self) {
    import_source *source = &self->source;
    const char *apart = self->options.adapter;
    if (apart && path_exists(path_in(source->folder, ADAPTER_SETTINGS_NAME).text))
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has an adapter of its own; merge that in before %s goes on top",
                        source->folder, apart);
    if (apart && source->weights.count == 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has no weights for the adapter %s to go on",
                        source->folder, apart);
    source->keeps_adapter = self->options.keeps_adapter != 0;
    const char *folder = apart ? apart : source->folder;
    return adapter_open(c, &source->beside, folder) &&
           (adapter_is_there(&source->beside) || (!apart && !source->keeps_adapter) ||
            CTX_FAIL(c, HP_ERROR_FILE, "%s has no " ADAPTER_SETTINGS_NAME, folder));
}

bool opened_folder_find_weights(hp_ctx *c, opened_folder *self) {
    import_source *source = &self->source;
    if (self->options.from_scratch)
        return ctx_ok(c);
    const char *chosen = config_text(&self->settings.keys, WEIGHTS_FILE_KEY, NULL);
    source->warns = !self->options.is_quiet;
    if (!weight_files_open(c, &source->weights, source->folder, chosen))
        return false;
    if (multimodal_is(&self->settings.keys))
        multimodal_rename(c, &source->weights);
    if (self->options.as_in_0_1)
        weight_files_migrate_0_1(&source->weights);
    else
        open_adapter(c, self);
    return ctx_ok(c);
}

bool opened_folder_open(hp_ctx *c, opened_folder *self, const char *folder,
                        const hp_model_options *given) {
    return opened_folder_read_settings(c, self, folder, given, true) &&
           opened_folder_find_weights(c, self);
}

void opened_folder_close(hp_ctx *c, opened_folder *self) {
    adapter_close(&self->source.beside);
    weight_files_close(c, &self->source.weights);
    config_close(&self->settings.keys);
}
