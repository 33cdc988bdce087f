/* Exports a model as GGUF, for which it stays on meta, or as a folder with its adapter merged. */
#include "hptrain/export.h"

#include <inttypes.h>
#include <libgen.h>
#include <string.h>

#include "common/program/log.h"
#include "hptrain/ollama/modelfile.h"
#include "hptrain/setup/chat_template.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"
#include "hptrain/setup/run_settings.h"

/* Only a GGUF file or an empty one is replaced, so that a slip costs no other file. */
static hp_status prepare_destination(hp_ctx *c, const char *path) {
    static const char MAGIC[] = "GGUF";
    failure why;
    if (!path_exists(path))
        return folder_make(dirname(path_format("%s", path).text), &why)
                   ? hp_check(c)
                   : hp_fail(c, HP_ERROR_FILE, why.text);
    input_file file;
    char start[sizeof MAGIC] = "";
    bool can_replace = input_open(&file, path, &why) &&
                       (file.size == 0 || (input_read(&file, 0, start, strlen(MAGIC), &why) &&
                                           strcmp(start, MAGIC) == 0));
    input_close(&file);
    return can_replace ? hp_check(c)
                       : run_fail(c, HP_ERROR_FILE,
                                  "--gguf %s exists and is no GGUF file; name a new file", path);
}

/* A model without a template can be exported, but no GGUF may lose one. */
static hp_status load_template(hp_ctx *c, hptrain_run *self) {
    if (chat_template_load(c, self) == HP_OK && !self->chat_template && self->settings.gguf &&
        hp_chat_template_exists(c, self->settings.tokenizer_folder))
        hp_fail(c, HP_ERROR_FILE, self->no_template.text);
    return hp_check(c);
}

/* Gives memory and values to what an unfinished run's checkpoint has: under LoRA only adapters. */
static hp_status load_checkpoint(hp_ctx *c, hptrain_run *self) {
    run_settings_require_model(c, self);
    hp_scope_begin(c);
    for (int64_t i = 0; i < hp_module_parameter_count(c, self->model); i++) {
        const char *path;
        if (!hp_tensor_requires_grad(c, hp_module_parameter_at(c, self->model, i, &path)))
            continue;
        file_path owner = path_format("%.*s", (int)(strrchr(path, '.') - path), path);
        hp_module_to_empty(c, hp_module_child(c, self->model, owner.text), NULL, false);
    }
    hp_scope_end(c);
    return hp_checkpoints_load(c, self->checkpoints, self->model, NULL);
}

static void report(const hptrain_run *self, const hp_gguf_info *info) {
    if (info->unquantized > 0)
        log_line(LOG_LEVEL_INFO,
                 "%" PRId64 " matrices stay f16, as their rows are not whole blocks of 32",
                 info->unquantized);
    if (!self->chat_template)
        log_line(LOG_LEVEL_INFO, "the model has no chat template, so it only continues text");
    log_line(LOG_LEVEL_INFO, "wrote %s (%s)", self->settings.gguf,
             phrase_bytes((double)info->bytes).text);
}

static hp_status export_gguf(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (prepare_destination(c, s->gguf) != HP_OK ||
        (self->checkpoints && load_checkpoint(c, self) != HP_OK))
        return hp_check(c);
    hp_model_options reading = model_reading_options(self);
    hp_gguf_info info = {sizeof info};
    hp_gguf_options options = {sizeof options, .info = &info, .type = s->gguf_type,
                               .chat_template = self->chat_template, .reading = &reading};
    if (hp_gguf_save(c, self->model, self->tokenizer, s->model, s->gguf, &options) != HP_OK)
        return hp_check(c);
    report(self, &info);
    return modelfile_write(c, self, info.begin_token);
}

static hp_status export_folder(hp_ctx *c, hptrain_run *self) {
    const char *out = self->settings.out;
    folder_listing names = {0};
    failure why;
    bool is_free = !path_exists(out) || (folder_list(out, &names, &why) && names.count == 0);
    folder_listing_free(&names);
    if (!is_free)
        return run_fail(c, HP_ERROR_FILE, "--out %s exists and is no empty folder; name a new one",
                        out);
    if (plan_inference(c, self) == HP_OK && model_export(c, self, out) == HP_OK)
        log_line(LOG_LEVEL_INFO, "wrote %s", out);
    return hp_check(c);
}

hp_status export_command(hp_ctx *c, hptrain_run *self) {
    if (model_build(c, self) != HP_OK || model_load_tokenizer(c, self) != HP_OK)
        return hp_check(c);
    if (!self->info.has_weights && !self->checkpoints)
        return run_fail(c, HP_ERROR_FILE, "%s has no weights to export; train it first",
                        self->settings.model);
    if (self->checkpoints)
        self->weights_hash = model_hash_weights(c, self);
    if (load_template(c, self) != HP_OK)
        return hp_check(c);
    return self->settings.gguf ? export_gguf(c, self) : export_folder(c, self);
}
