/* Repeats the steps of a span, and gives the verdict. An input that is known to have changed does
 * not end it, as the first step that differs tells where the change lies. */
#include "hptrain/verify.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/program/log.h"
#include "hptrain/results/progress.h"
#include "hptrain/setup/fit.h"
#include "hptrain/setup/memory.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"
#include "hptrain/setup/run_settings.h"
#include "hptrain/validate.h"

typedef struct verification {
    hptrain_run *run;
    const checkpoint_span *span;
    hp_checkpoints *last;
    failure change;     /* of an input or a checkpoint, that is known by its hash; or empty */
    failure difference; /* the first that the steps have shown; or empty */
} verification;

static hp_checkpoints *open_checkpoint(hp_ctx *c, const hptrain_run *run, const manifest *which) {
    hp_checkpoints_options options = run->checkpoint_options;
    options.only_loads = true;
    hp_checkpoints *opened = NULL;
    if (which->root)
        hp_checkpoints_create(c, which->folder.text, &options, &opened);
    return opened;
}

/* Of the validations, only those of --keep-best reach a checkpoint's tensors. */
static hp_status make_trainer(hp_ctx *c, hptrain_run *run, hp_checkpoints *first) {
    const hptrain_settings *s = &run->settings;
    plan_training(c, run, hp_job_mesh(c, NULL, run->axes.text));
    memory_wrap_blocks(c, run, hp_job_leads(c));
    fit_in_memory(c, run);
    hp_module_to_empty(c, run->model, NULL, true);
    if (!first || run->checkpoint_options.skips_frozen)
        model_load_weights(c, run, run->model);
    if (first)
        hp_checkpoints_load(c, first, run->model, run->plan.optimizer);
    hp_trainer_options options = {.size = sizeof options,
                                  .micro_batches = run->plan.micro_batches,
                                  .count_tokens = plan_step_tokens,
                                  .validate = s->keeps_best ? validate_loss : NULL,
                                  .validate_every = s->keeps_best ? s->eval_every : 0,
                                  .validates_at_start = run->info.has_weights};
    hp_trainer_create(c, run->plan.optimizer, plan_step_loss, run, &options, &run->trainer);
    return run_settings_agree_on_config(c, run);
}

/* A run that was made longer had another schedule before that. */
static hp_status take_step(hp_ctx *c, const verification *self, hp_step_report *report) {
    const hptrain_run *run = self->run;
    const step_conditions *then =
        step_log_conditions(self->span->log, hp_trainer_steps_done(run->trainer) + 1);
    hp_schedule schedule = {.size = sizeof schedule,
                            .kind =
                                run->settings.is_cosine ? HP_SCHEDULE_COSINE : HP_SCHEDULE_CONSTANT,
                            .warmup = then ? then->warmup_steps : 0,
                            .steps = then ? then->schedule_steps : 0};
    hp_optimizer_set_schedule(c, run->plan.optimizer, &schedule);
    return hp_trainer_step(c, run->trainer, report);
}

/* Names the step at which a difference shows. That is the first, unless the one before is too old
 * to have a fingerprint. */
static phrase name_differing_step(const checkpoint_span *span, int64_t step) {
    bool is_first = step - 1 == span->first.step || step_log_fingerprint(span->log, step - 1);
    return phrase_format(is_first ? "step %" PRId64 " is the first that differs"
                                  : "step %" PRId64 " differs, and is the first with a fingerprint",
                         step);
}

static void compare_step(verification *self, const hp_step_report *report) {
    const uint32_t *recorded = step_log_fingerprint(self->span->log, report->step);
    uint32_t found =
        step_fingerprint(report->loss, report->grad_norm, report->learning_rate, report->targets);
    if (recorded && found != *recorded)
        failure_format(&self->difference,
                       "%s: its loss %.9g and gradient norm %.9g have the fingerprint %08" PRIx32
                       ", and the run recorded %08" PRIx32,
                       name_differing_step(self->span, report->step).text, report->loss,
                       report->grad_norm, found, *recorded);
}

static void take_steps(hp_ctx *c, verification *self) {
    const checkpoint_span *span = self->span;
    progress shown = progress_start(span->last.step);
    hp_step_report report = {sizeof report};
    while (hp_trainer_steps_done(self->run->trainer) < span->last.step && !*self->difference.text &&
           take_step(c, self, &report) == HP_OK) {
        compare_step(self, &report);
        if (hp_job_leads(c) && report.targets > 0 && !report.is_skipped)
            progress_update(&shown, &report);
    }
    progress_end(&shown);
}

static void compare_state(hp_ctx *c, verification *self) {
    const hptrain_run *run = self->run;
    const manifest *last = &self->span->last;
    hp_scope_begin(c);
    const char *differing = hp_checkpoints_compare(c, self->last, run->model, run->plan.optimizer);
    if (*differing)
        failure_format(&self->difference,
                       "%s: it has its fingerprint, but leaves other bits in %s than the "
                       "checkpoint %s has",
                       name_differing_step(self->span, last->step).text, differing,
                       last->folder.text);
    if (*differing && !*self->change.text)
        failure_format(&self->change, "that checkpoint has changed, or a machine has miscomputed");
    hp_scope_end(c);
}

static hp_status fail_with_verdict(hp_ctx *c, const verification *self) {
    const char *change = self->change.text;
    if (!*self->difference.text)
        return run_fail(c, HP_ERROR_STATE, "%s, though that does not show in %s", change,
                        span_describe(self->span).text);
    return run_fail(c, HP_ERROR_STATE, "%s. The cause: %s", self->difference.text,
                    *change ? change
                            : "no hash shows a change, so a machine has miscomputed, or the "
                              "fingerprints have been edited; verify on another machine");
}

/* Under --keep-best the trainer's hash is of the best weights, which need not be the checkpoint's.
 */
static hp_status report_success(hp_ctx *c, const verification *self) {
    const hptrain_run *run = self->run;
    hp_run_report result = {sizeof result};
    if (hp_trainer_finish(c, run->trainer, &result) != HP_OK || !hp_job_leads(c))
        return hp_check(c);
    printf("verified %s: the same bits as in %s", span_describe(self->span).text,
           self->span->last.folder.text);
    if (!run->settings.keeps_best)
        printf(", weights_hash %016" PRIx64, result.weights_hash);
    putchar('\n');
    return run_flush_output(c);
}

/* A change that keeps the steps from being taken at all says more than the error that it led to. */
static hp_status blame_change(hp_ctx *c, const verification *self) {
    if (!*self->change.text || hp_check(c) == HP_ERROR_JOB)
        return hp_check(c);
    failure consequence;
    failure_format(&consequence, "%s", hp_error(c));
    hp_error_clear(c);
    return run_fail(c, HP_ERROR_STATE, "%s, and the steps cannot be taken again: %s",
                    self->change.text, consequence.text);
}

hp_status verify_steps(hp_ctx *c, hptrain_run *run, const checkpoint_span *span) {
    verification self = {.run = run, .span = span, .change = span->change};
    hp_checkpoints *first = open_checkpoint(c, run, &span->first);
    self.last = open_checkpoint(c, run, &span->last);
    if (run_settings_agree(c, run) != HP_OK)
        return hp_check(c);
    run_settings_match(run, span->last.settings, &self.change);
    if (hp_job_leads(c) && *self.change.text)
        log_line(LOG_LEVEL_WARNING, "%s; looking for the first step that differs",
                 self.change.text);
    if (hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "taking %s again, from %s", span_describe(span).text,
                 first ? span->first.folder.text : "the starting weights");
    if (make_trainer(c, run, first) == HP_OK)
        take_steps(c, &self);
    if (!*self.difference.text)
        compare_state(c, &self);
    if (hp_check(c) != HP_OK)
        return blame_change(c, &self);
    return *self.change.text || *self.difference.text ? fail_with_verdict(c, &self)
                                                      : report_success(c, &self);
}
