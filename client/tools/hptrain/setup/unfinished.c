/* Lets the other commands take a run that was stopped or killed, as of its last checkpoint. */
#include "hptrain/setup/unfinished.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_settings.h"
#include "common/program/log.h"
#include "hptrain/setup/adapters.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/origin.h"
#include "hptrain/setup/rules.h"
#include "hptrain/setup/run_settings.h"

/* Notes among the checkpoints, with the paths of the run's model and of any adapter that it went on
 * from. */
#define MODEL_NOTE "unfinished"
#define ADAPTER_NOTE "unfinished-adapter"

/* Beside them, the text of --chat-template. */
#define TEMPLATE_NOTE "unfinished-template.jinja"

static file_path note_path(const char *out, const char *name) {
    return path_in(run_checkpoints_path(out).text, name);
}

static void write_note(hp_ctx *c, const char *out, const char *name, const char *folder) {
    file_path real;
    if (realpath(folder, real.text))
        run_write_text(c, note_path(out, name).text, real.text);
    else
        run_fail(c, HP_ERROR_FILE, "cannot find %s: %s", folder, strerror(errno));
}

/* Every worker writes them, as each may have a folder of its own. */
hp_status unfinished_mark(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    failure why;
    if (!folder_make(run_checkpoints_path(s->out).text, &why))
        return hp_fail(c, HP_ERROR_FILE, why.text);
    if (s->adapter)
        write_note(c, s->out, ADAPTER_NOTE, s->adapter);
    if (s->chat_template)
        run_write_text(c, note_path(s->out, TEMPLATE_NOTE).text, self->chat.text);
    write_note(c, s->out, MODEL_NOTE, s->model);
    return hp_check(c) == HP_OK ? origin_record(c, self) : hp_check(c);
}

void unfinished_unmark(const hptrain_run *self) {
    unlink(note_path(self->settings.out, MODEL_NOTE).text);
    unlink(note_path(self->settings.out, ADAPTER_NOTE).text);
    unlink(note_path(self->settings.out, TEMPLATE_NOTE).text);
}

bool unfinished_is_marked(const char *out) {
    return path_exists(note_path(out, MODEL_NOTE).text);
}

static bool read_note(const char *out, const char *name, file_path *source, failure *why) {
    input_file note;
    *source = (file_path){""};
    bool is_read = input_open(&note, note_path(out, name).text, why) &&
                   input_read(&note, 0, source->text, (size_t)min_i64(note.size, PATH_MAX), why);
    input_close(&note);
    return is_read && (path_is_folder(source->text) ||
                       FAIL(why,
                            "%s is an unfinished run, which needs the model that it started "
                            "from, and %s is gone; resume the run with that model's new place",
                            out, source->text));
}

/* The step whose weights --keep-best has kept so far, or -1. */
static int64_t find_kept_step(const manifest *found) {
    json_int_t step = -1;
    if (json_is_true(checkpoint_setting_get(found->settings, SECTION_FLAGS, "keep_best")))
        json_unpack(found->root, "{s{s[I]}}", "history", "best", &step);
    return step;
}

static void report_weights(hp_ctx *c, const hptrain_run *self, int64_t kept_step) {
    const char *checkpoint = hp_checkpoints_describe(c, self->checkpoints);
    if (kept_step < 0)
        log_line(LOG_LEVEL_INFO, "the run is unfinished, so the weights are those of %s",
                 checkpoint);
    else if (kept_step > 0)
        log_line(LOG_LEVEL_INFO,
                 "the run is unfinished, so the weights are the best in %s: those after step "
                 "%" PRId64,
                 checkpoint, kept_step);
    else
        log_line(LOG_LEVEL_WARNING,
                 "the run is unfinished, and --keep-best still keeps the starting weights, as no "
                 "validation up to %s has improved on them",
                 checkpoint);
}

/* Sets the flags that decide what model a checkpoint is of. False if there is no checkpoint. */
static bool take_flags(hptrain_run *self, const char *out, int64_t *kept_step) {
    manifest found;
    bool is_found = checkpoint_read_best(run_checkpoints_path(out).text, &found);
    run_settings_take_model_flags(&self->settings, found.settings);
    adapters_take_settings(self, found.settings);
    rules_take(self, found.settings);
    static file_path chosen; /* which the settings point to */
    chosen = note_path(out, TEMPLATE_NOTE);
    if (!self->settings.chat_template && path_exists(chosen.text))
        self->settings.chat_template = chosen.text;
    *kept_step = find_kept_step(&found);
    manifest_close(&found);
    return is_found;
}

hp_status unfinished_open(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    const char *out = s->model;
    static file_path source; /* the settings point to these two */
    static file_path adapter;
    failure why;
    bool has_note = path_exists(note_path(out, MODEL_NOTE).text);
    if (!has_note && (path_exists(path_in(out, "config.json").text) ||
                      !path_is_folder(run_checkpoints_path(out).text)))
        return hp_check(c);
    if (s->command == COMMAND_TRAIN || !has_note)
        return run_fail(c, HP_ERROR_FILE,
                        "--model %s is an unfinished run; its own command resumes it, and writes "
                        "the model",
                        out);
    bool has_adapter = path_exists(note_path(out, ADAPTER_NOTE).text);
    if (!read_note(out, MODEL_NOTE, &source, &why) ||
        (has_adapter && !read_note(out, ADAPTER_NOTE, &adapter, &why)))
        return hp_fail(c, HP_ERROR_FILE, why.text);
    int64_t kept_step;
    if (!take_flags(self, out, &kept_step))
        return run_fail(c, HP_ERROR_FILE, "%s is an unfinished run with no checkpoint here", out);
    if (s->from_scratch && s->base_dtype > HP_BASE_FLOAT32)
        return run_fail(c, HP_ERROR_FILE,
                        "%s is an unfinished run from random weights, which cannot be read with "
                        "--base-dtype %s; its own command finishes it",
                        out, settings_base_dtype_name(s->base_dtype));
    self->checkpoint_options =
        (hp_checkpoints_options){.size = sizeof self->checkpoint_options,
                                 .skips_frozen = s->lora_rank > 0 && !s->from_scratch,
                                 .only_loads = true,
                                 .loads_best = true};
    hp_checkpoints_create(c, run_checkpoints_path(out).text, &self->checkpoint_options,
                          &self->checkpoints);
    s->model = has_adapter ? adapter.text : source.text;
    if (has_adapter && !s->base_model)
        s->base_model = source.text;
    if (hp_check(c) == HP_OK && hp_job_leads(c))
        report_weights(c, self, kept_step);
    return hp_check(c);
}

hp_status unfinished_load(hp_ctx *c, const hptrain_run *self) {
    if (run_settings_require_model(c, self) == HP_OK && self->checkpoint_options.skips_frozen)
        model_load_weights(c, self, self->model);
    return hp_checkpoints_load(c, self->checkpoints, self->model, NULL);
}
