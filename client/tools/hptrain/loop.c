/* The training loop: makes the trainer, takes the steps, validates and saves. */
#include "hptrain/loop.h"

#include <inttypes.h>

#include "common/program/log.h"
#include "hptrain/results/progress.h"
#include "hptrain/results/results.h"
#include "hptrain/sample.h"
#include "hptrain/setup/base_dtype.h"
#include "hptrain/setup/batches.h"
#include "hptrain/setup/device.h"
#include "hptrain/setup/fit.h"
#include "hptrain/setup/memory.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/out.h"
#include "hptrain/setup/plan.h"
#include "hptrain/setup/run_settings.h"
#include "hptrain/setup/unfinished.h"
#include "hptrain/stop.h"
#include "hptrain/validate.h"

typedef enum run_ending {
    ENDS_AT_LAST_STEP,
    ENDS_EARLY,  /* by --patience, which finishes it */
    ENDS_STOPPED /* as it was asked to, and can be resumed */
} run_ending;

static void restore(hp_ctx *c, void *payload, hp_module *model) {
    const hptrain_run *self = payload;
    model_load_weights(c, self, model);
}

static hp_status make_trainer(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    plan_training(c, self, hp_job_mesh(c, NULL, self->axes.text));
    memory_wrap_blocks(c, self, hp_job_leads(c));
    fit_in_memory(c, self);
    hp_module_to_empty(c, self->model, NULL, true);
    bool resumes = hp_checkpoints_step(self->checkpoints) >= 0;
    if (!resumes || self->checkpoint_options.skips_frozen)
        model_load_weights(c, self, self->model);
    if (resumes)
        out_resume(c, self);
    hp_trainer_options options = {sizeof options,
                                  .micro_batches = self->plan.micro_batches,
                                  .metrics = s->metrics,
                                  .checkpoints = self->checkpoints,
                                  .checkpoint_every = s->saves ? s->checkpoint_every : 0,
                                  .saving = &self->save_options,
                                  .restore = restore,
                                  .audit_every = s->audit_every > 0 ? s->audit_every : -1,
                                  .abandons_steps = true,
                                  .steps = s->steps,
                                  .count_tokens = plan_step_tokens,
                                  .validate = self->validation ? validate_loss : NULL,
                                  .validate_every = self->validation ? s->eval_every : 0,
                                  .validates_at_start =
                                      self->info.has_weights && s->eval_every > 0};
    hp_trainer_create(c, self->plan.optimizer, plan_step_loss, self, &options, &self->trainer);
    return run_settings_agree_on_config(c, self);
}

static void report_start(hp_ctx *c, const hptrain_run *self) {
    double weights = 0;
    double trained = 0;
    hp_scope_begin(c);
    for (int64_t i = 0; i < hp_module_parameter_count(c, self->model); i++) {
        hp_tensor weight = hp_module_parameter_at(c, self->model, i, NULL);
        weights += (double)hp_tensor_count(c, weight);
        trained += hp_tensor_requires_grad(c, weight) ? (double)hp_tensor_count(c, weight) : 0;
    }
    hp_scope_end(c);
    const hptrain_settings *s = &self->settings;
    phrase epochs = batches_describe_epochs(self, s->steps);
    log_line(LOG_LEVEL_INFO, "%.2fM %s weights%s, %s, %" PRId64 " worker%s of %" PRId64 " thread%s",
             weights / 1e6, self->info.has_weights ? "pretrained" : "random",
             trained < weights ? phrase_format(" of which %.2fM train", trained / 1e6).text : "",
             epochs.text, hp_job_size(c), hp_job_size(c) == 1 ? "" : "s", hp_ctx_threads(c),
             hp_ctx_threads(c) == 1 ? "" : "s");
    if (s->is_model_divided)
        log_line(LOG_LEVEL_INFO, "%s", hp_parallel_describe(c, self->model));
    if (self->rounds_base)
        log_line(LOG_LEVEL_INFO, "the losses are those of the adapter on the %s base%s",
                 base_dtype_describe(self),
                 s->saves ? ". The exported model has it merged into the original weights, and so "
                            "has other losses, which hptrain eval measures"
                          : "");
}

/* Takes the steps, with the validations before them. */
static run_ending run_steps(hp_ctx *c, const hptrain_run *self, live_results *live) {
    const hptrain_settings *s = &self->settings;
    progress shown = progress_start(s->steps);
    hp_step_report report = {sizeof report};
    bool is_marked = false;
    while (hp_trainer_steps_done(self->trainer) < s->steps && !report.should_stop) {
        hp_validation found = validate_if_due(c, self, &shown, live);
        if (validate_ends_run(c, self, &found))
            return ENDS_EARLY;
        if (hp_trainer_step(c, self->trainer, &report) != HP_OK)
            break;
        if (!is_marked && s->saves) /* not sooner, as a newcomer may find the run finished */
            is_marked = unfinished_mark(c, self) == HP_OK;
        results_add_step(c, self, live, &report);
        if (hp_job_leads(c) && report.targets > 0 && !report.is_skipped)
            progress_update(&shown, &report);
    }
    progress_end(&shown);
    return report.should_stop ? ENDS_STOPPED : ENDS_AT_LAST_STEP;
}

static void export_results(hp_ctx *c, void *payload, uint64_t weights_hash) {
    const hptrain_run *self = payload;
    if (results_write_finished(c, self, weights_hash) == HP_OK)
        out_save_model(c, self);
}

static void finish(hp_ctx *c, const hptrain_run *self) {
    if (self->settings.saves && hp_trainer_export(c, self->trainer, export_results) == HP_OK)
        out_announce_model(c, self);
    validate_report_best(c, self);
    device_report_usage(c);
    hp_run_report result = {sizeof result};
    if (hp_trainer_finish(c, self->trainer, &result) == HP_OK && hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "done: weights_hash %016" PRIx64 ", peak memory %s",
                 result.weights_hash, phrase_bytes((double)result.peak_rss_bytes).text);
}

/* A worker that has lost hpd or its peers has saved by itself, and is no less stopped for that. */
static void report_stop(hp_ctx *c, hptrain_run *self, bool is_told) {
    const hptrain_settings *s = &self->settings;
    int64_t done = hp_trainer_steps_done(self->trainer);
    bool has_saved_alone = hp_check(c) == HP_ERROR_JOB && stop_was_signalled() &&
                           hp_checkpoints_step(self->checkpoints) >= done;
    self->is_stopped = has_saved_alone || (is_told && hp_check(c) == HP_OK);
    if (self->is_stopped && (has_saved_alone || hp_job_leads(c)))
        log_line(LOG_LEVEL_INFO, "stopped after step %" PRId64 " of %" PRId64 "%s", done, s->steps,
                 s->saves ? "; the same command resumes" : "");
}

static hp_status train(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    stop_on_signals(self->trainer);
    if (hp_job_leads(c))
        report_start(c, self);
    device_report(c);
    live_results live = {0};
    run_ending ending = run_steps(c, self, &live);
    if (s->saves)
        out_save_checkpoint(c, self);
    if (ending == ENDS_AT_LAST_STEP && self->validation &&
        validate_if_due(c, self, &(progress){0}, &live).step < 0)
        ending = ENDS_STOPPED; /* the stop has abandoned the last validation */
    results_close(&live);
    bool stops = ending == ENDS_STOPPED;
    if (stops)
        results_write_stopped(c, self);
    else
        finish(c, self);
    stop_restore_signals(stops);
    report_stop(c, self, stops);
    if (stops || s->sample_length == 0 || stop_was_signalled())
        return hp_check(c);
    return sample_print(c, self, s->length);
}

hp_status loop_run(hp_ctx *c, hptrain_run *self) {
    return make_trainer(c, self) == HP_OK ? train(c, self) : hp_check(c);
}
