/* Checks and names the folder of --out, resumes from its checkpoints, and saves to it. */
#include "hptrain/setup/out.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/file.h"
#include "common/program/log.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/run_settings.h"
#include "hptrain/setup/unfinished.h"

/* Whether `path`, which need not exist, is `folder` or below it. */
static bool lies_in(const char *path, const char *folder) {
    file_path given = path_format("%s", path);
    file_path real;
    char *existing = given.text;
    while (!realpath(existing, real.text))
        if (strcmp(existing, ".") == 0 || strcmp(existing = dirname(existing), "/") == 0)
            return false;
    for (char *above = real.text; strcmp(above, "/") != 0; above = dirname(above))
        if (path_is_same(above, folder))
            return true;
    return false;
}

static bool lies_in_data(const hptrain_settings *s, const char *path) {
    const list *const lists[] = {&s->data_paths, &s->validation_paths};
    for (size_t i = 0; path && i < COUNT_OF(lists); i++)
        for (size_t k = 0; k < lists[i]->count; k++)
            if (lies_in(path, lists[i]->items[k]))
                return true;
    return false;
}

static void check_holds_no_model(hp_ctx *c, hptrain_run *self) {
    static const char *const NAMES[] = {"model.safetensors", "config.json", "tokenizer.json",
                                        "adapter"};
    const char *out = self->settings.out;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (path_exists(path_in(out, NAMES[i]).text))
            run_fail(c, HP_ERROR_FILE,
                     "--out %s has %s already, and no checkpoint to resume from; name a new folder",
                     out, NAMES[i]);
}

hp_status out_check_places(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (s->out && path_is_same(s->out, s->model))
        run_reject_flags(c, self, "--out is the folder of --model, which it would overwrite");
    if (lies_in_data(s, s->out) || lies_in_data(s, s->metrics))
        run_reject_flags(c, self,
                         "%s would be in --data or --val-data, where the next run would read it; "
                         "give --%s a place outside",
                         lies_in_data(s, s->out) ? s->out : s->metrics,
                         lies_in_data(s, s->out) ? "out" : "metrics");
    if (s->out && path_exists(s->out) && !path_is_folder(s->out))
        run_fail(c, HP_ERROR_FILE, "--out %s is a file; name a new folder", s->out);
    if (s->out && !path_exists(run_checkpoints_path(s->out).text))
        check_holds_no_model(c, self);
    return hp_check(c);
}

/* The name depends on the settings alone, so that it is the same on every host and in every run of
 * the same command. */
static void name_run(hp_ctx *c, hptrain_run *self) {
    self->default_out = path_format("runs/%016" PRIx64, run_settings_hash(self));
    self->settings.out = self->default_out.text;
    failure why;
    if (out_check_places(c, self) == HP_OK && !folder_make(self->default_out.text, &why))
        run_fail(c, HP_ERROR_FILE, "%s; give --out another folder, or --no-save", why.text);
    if (run_reports_setup(c))
        log_line(LOG_LEVEL_INFO, "the run is saved in %s", self->default_out.text);
}

hp_status out_open(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (!s->out)
        name_run(c, self);
    file_path below = run_checkpoints_path(s->out);
    if (hp_checkpoints_create(c, below.text, &self->checkpoint_options, &self->checkpoints) !=
        HP_OK)
        return hp_check(c);
    int64_t done = hp_checkpoints_step(self->checkpoints);
    /* A newcomer may have read only a part's manifest, which tells no step but has settings. */
    bool has_manifest = done >= 0 || hp_checkpoints_setting(self->checkpoints, HP_HORIZON_SETTING);
    if (!has_manifest)
        check_holds_no_model(c, self);
    run_settings_require(c, self);
    phrase end = s->epochs > 0
                     ? phrase_format("--epochs %g (step %" PRId64 ")", s->epochs, s->steps)
                     : phrase_format("--steps %" PRId64, s->steps);
    if (done > s->steps)
        run_fail(c, HP_ERROR_STATE, "cannot resume from %s, since it is past %s",
                 hp_checkpoints_describe(c, self->checkpoints), end.text);
    return hp_check(c);
}

hp_status out_resume(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    int64_t done = hp_checkpoints_step(self->checkpoints);
    if (hp_checkpoints_load(c, self->checkpoints, self->model, self->plan.optimizer) != HP_OK ||
        !hp_job_leads(c))
        return hp_check(c);
    log_line(LOG_LEVEL_INFO, "resuming after step %" PRId64 " from %s", done,
             hp_checkpoints_describe(c, self->checkpoints));
    if (s->is_cosine && self->horizon > 0 && self->horizon != s->steps)
        log_line(LOG_LEVEL_WARNING,
                 "release 0.1.0 began this run, so its cosine schedule still ends at step %" PRId64
                 "%s",
                 self->horizon,
                 self->horizon < s->steps ? ", and later steps have a learning rate of 0" : "");
    return HP_OK;
}

hp_status out_save_checkpoint(hp_ctx *c, const hptrain_run *self) {
    hp_checkpoints_save_options options = {
        .size = sizeof options, .waits = true, .skips_saved_step = true};
    hp_checkpoints_save(c, self->checkpoints, self->model, self->plan.optimizer, &options);
    if (hp_checkpoints_wait(c, self->checkpoints) == HP_OK && hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "the checkpoint is %s",
                 hp_checkpoints_describe(c, self->checkpoints));
    return hp_check(c);
}

hp_status out_save_model(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (s->lora_rank > 0)
        model_export_adapter(c, self, path_in(s->out, "adapter").text);
    return model_export(c, self, s->out);
}

void out_announce_model(hp_ctx *c, const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    unfinished_unmark(self);
    if (!hp_job_leads(c))
        return;
    log_line(LOG_LEVEL_INFO, "the model is in %s on host %s", s->out, hp_job_host(c));
    if (s->lora_rank > 0)
        log_line(LOG_LEVEL_INFO, "it has the adapter merged in, which is also in %s",
                 path_in(s->out, "adapter").text);
}
