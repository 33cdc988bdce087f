/* The training loop: makes the trainer, takes the steps, validates and saves. */
#include "hptrain/loop.h"

#include <inttypes.h>
#include <math.h>

#include "common/program/log.h"
#include "hptrain/commands.h"
#include "hptrain/facts.h"
#include "hptrain/memory.h"
#include "hptrain/out.h"
#include "hptrain/progress.h"
#include "hptrain/stop.h"

static hp_tensor summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    const run *self = payload;
    const settings *s = &self->settings;
    return run_loss_of(c, self, self->data, step * s->global_batch + index * s->micro_batch,
                       s->micro_batch, targets);
}

static void restore(hp_ctx *c, void *payload, hp_module *model) {
    const run *self = payload;
    hp_model_load(c, model, self->settings.model);
}

static hp_status make_trainer(hp_ctx *c, run *self) {
    const settings *s = &self->settings;
    run_make_plan(c, self, hp_job_mesh(c, NULL, self->axes.text));
    memory_wrap_blocks(c, self, hp_job_leads(c));
    memory_check_fits(c, self);
    hp_module_to_empty(c, self->model, NULL, true);
    bool resumes = hp_checkpoints_step(self->checkpoints) >= 0;
    if (!resumes || self->keeping.skips_frozen)
        hp_model_load(c, self->model, s->model);
    if (resumes)
        out_resume(c, self);
    hp_trainer_options options = {sizeof options,
                                  self->plan.micro_batches,
                                  s->metrics,
                                  .checkpoints = self->checkpoints,
                                  .checkpoint_every = s->saves ? s->checkpoint_every : 0,
                                  .saving = &self->saving,
                                  .restore = restore,
                                  .audit_every = s->audit_every > 0 ? s->audit_every : -1};
    hp_trainer_create(c, self->plan.optimizer, summed_loss, self, &options, &self->trainer);
    return facts_agree_on_config(c, self);
}

static void announce(hp_ctx *c, const run *self) {
    double weights = 0;
    double trained = 0;
    hp_scope_begin(c);
    for (int64_t i = 0; i < hp_module_parameter_count(c, self->model); i++) {
        hp_tensor weight = hp_module_parameter_at(c, self->model, i, NULL);
        weights += (double)hp_tensor_count(c, weight);
        trained += hp_tensor_requires_grad(c, weight) ? (double)hp_tensor_count(c, weight) : 0;
    }
    hp_scope_end(c);
    const settings *s = &self->settings;
    double epochs =
        (double)s->steps * (double)s->global_batch / (double)hp_dataset_size(self->data);
    log_line(LOG_LEVEL_INFO,
             "%.2fM %s weights%s, %.3g epochs, %" PRId64 " worker%s of %" PRId64 " thread%s",
             weights / 1e6, self->info.has_weights ? "pretrained" : "random",
             trained < weights ? phrase_format(" of which %.2fM train", trained / 1e6).text : "",
             epochs, hp_job_size(c), hp_job_size(c) == 1 ? "" : "s", hp_ctx_threads(c),
             hp_ctx_threads(c) == 1 ? "" : "s");
    if (s->is_model_divided)
        log_line(LOG_LEVEL_INFO, "%s", hp_parallel_describe(c, self->model));
}

static hp_status validate(hp_ctx *c, const run *self, progress *shown) {
    if (!self->validation)
        return hp_check(c);
    hp_evaluation found = eval_measure(c, self, self->validation);
    double loss = found.loss;
    bool is_long_past = found.targets == 0; /* to a worker that has just joined */
    if (is_long_past || hp_trainer_record(c, self->trainer, "val_loss", loss) != HP_OK ||
        !hp_job_leads(c))
        return hp_check(c);
    progress_end(shown);
    log_line(LOG_LEVEL_INFO, "after step %" PRId64 ": validation loss %.4f, perplexity %.2f",
             hp_trainer_steps_done(self->trainer), loss, exp(loss));
    return HP_OK;
}

/* Returns whether it was asked to stop before the end. */
static bool take_steps(hp_ctx *c, const run *self) {
    const settings *s = &self->settings;
    progress shown = progress_start(s->steps);
    hp_step_report report = {sizeof report};
    for (int64_t done;
         (done = hp_trainer_steps_done(self->trainer)) < s->steps && !report.should_stop;) {
        bool is_due = s->eval_every > 0 && done % s->eval_every == 0;
        if (is_due && (done > 0 || self->info.has_weights))
            validate(c, self, &shown);
        bool is_news = !hp_job_is_newcomer(c);
        if (hp_trainer_step(c, self->trainer, &report) != HP_OK)
            break;
        if (hp_job_leads(c) && is_news && report.targets > 0 && !report.is_skipped)
            progress_update(&shown, &report);
    }
    progress_end(&shown);
    return report.should_stop;
}

static void finish(hp_ctx *c, const run *self) {
    validate(c, self, &(progress){0});
    if (self->settings.out)
        out_save_model(c, self);
    hp_run_report result = {sizeof result};
    if (hp_trainer_finish(c, self->trainer, &result) == HP_OK && hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "done: weights_hash %016" PRIx64 ", peak memory %s",
                 result.weights_hash, phrase_bytes((double)result.peak_rss_bytes).text);
}

static hp_status carry_out(hp_ctx *c, const run *self) {
    const settings *s = &self->settings;
    if (hp_job_leads(c))
        announce(c, self);
    if (s->out)
        stop_on_signals(self->trainer);
    int64_t began_after = hp_trainer_steps_done(self->trainer);
    bool stops = take_steps(c, self);
    if (s->out)
        out_save_checkpoint(c, self, hp_trainer_steps_done(self->trainer) != began_after);
    stop_restore_signals();
    if (stops && hp_check(c) == HP_OK && hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "stopped after step %" PRId64 " of %" PRId64 "%s",
                 hp_trainer_steps_done(self->trainer), s->steps,
                 s->out ? "; the same command resumes" : "");
    if (stops)
        return hp_check(c);
    finish(c, self);
    return s->sample_length > 0 ? sample_print(c, self, s->length) : hp_check(c);
}

hp_status loop_run(hp_ctx *c, run *self) {
    return make_trainer(c, self) == HP_OK ? carry_out(c, self) : hp_check(c);
}
