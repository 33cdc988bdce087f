/* Repeats the steps of a span, and gives the verdict. An input that is known to have changed does
 * not end it, as the first step that differs tells where the change lies. */
#include "hptrain/verify.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "hptrain/results/progress.h"
#include "hptrain/setup/fit.h"
#include "hptrain/setup/memory.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"
#include "hptrain/setup/run_settings.h"
#include "hptrain/setup/unfinished.h"
#include "hptrain/validate.h"

typedef struct verification {
    hptrain_run *run;
    const checkpoint_span *span;
    hp_checkpoints *first;   /* or NULL */
    hp_checkpoints **opened; /* for each of the span's checkpoints */
    bool is_load_refused;    /* as `first` has other settings */
    failure change;          /* of an input or a checkpoint, that is known by its hash; or empty */
    failure difference;      /* the first that the steps have shown; or empty */
} verification;

/* ---- Before the steps ---- */

/* A resume may change validations that decide nothing, so those cannot be made again. */
static hp_checkpoints *open_checkpoint(hp_ctx *c, const hptrain_run *run, const char *folder) {
    hp_checkpoints_options options = run->checkpoint_options;
    options.only_loads = true;
    options.ignores_validations = !settings_decide_on_validation(&run->settings);
    hp_checkpoints *opened = NULL;
    if (hp_check(c) == HP_OK)
        hp_checkpoints_create(c, folder, &options, &opened);
    if (hp_checkpoints_step(opened) < 0)
        run_fail(c, HP_ERROR_FILE, "the checkpoint %s is gone", folder);
    return opened;
}

/* Each holds its shards open, so that a run that goes on may remove them. The oldest would go
 * first. */
static void open_checkpoints(hp_ctx *c, verification *self) {
    const checkpoint_span *span = self->span;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (span->first.root)
        self->first = open_checkpoint(c, self->run, span->first.folder.text);
    for (size_t i = span->checkpoints.count; i-- > 0;) {
        const span_checkpoint *each = span->checkpoints.items[i];
        self->opened[i] = open_checkpoint(c, self->run, each->folder.text);
    }
}

/* The steps are taken with their recorded schedules, so the length in the flags shows in none. Only
 * a run that has not come to its end can have been given another since its newest checkpoint. */
static void compare_length(hp_ctx *c, verification *self) {
    const hptrain_run *run = self->run;
    int64_t then = self->span->planned_steps;
    int64_t now = run->horizon > 0 ? run->horizon : run->settings.steps;
    if (then == 0 || then == now)
        return;
    phrase change =
        phrase_format("the run's length has changed from %" PRId64 " to %" PRId64 " steps by --%s",
                      then, now, run->settings.epochs > 0 ? "epochs" : "steps");
    if (!unfinished_is_marked(run->settings.out))
        failure_format(&self->change, "%s", change.text);
    else if (hp_job_leads(c))
        log_line(LOG_LEVEL_WARNING, "%s since its newest checkpoint", change.text);
}

static void compare_settings(hp_ctx *c, verification *self) {
    const list *checkpoints = &self->span->checkpoints;
    if (!run_settings_match(self->run, self->span->last.settings, &self->change))
        return;
    compare_length(c, self);
    for (size_t i = 1; i < checkpoints->count; i++) {
        const span_checkpoint *each = checkpoints->items[i];
        failure why;
        if (!run_settings_match(self->run, each->settings, &why))
            failure_format(&self->change, "since the checkpoint %s, %s", each->folder.text,
                           why.text);
    }
}

static hp_status make_trainer(hp_ctx *c, verification *self) {
    hptrain_run *run = self->run;
    const hptrain_settings *s = &run->settings;
    plan_training(c, run, hp_job_mesh(c, NULL, run->axes.text));
    memory_wrap_blocks(c, run, hp_job_leads(c));
    fit_in_memory(c, run);
    hp_module_to_empty(c, run->model, NULL, true);
    if (!self->first || run->checkpoint_options.skips_frozen)
        model_load_weights(c, run, run->model);
    if (self->first && hp_check(c) == HP_OK)
        self->is_load_refused =
            hp_checkpoints_load(c, self->first, run->model, run->plan.optimizer) == HP_ERROR_STATE;
    hp_checkpoints_destroy(c, self->first);
    bool validates = settings_decide_on_validation(s);
    hp_trainer_options options = {.size = sizeof options,
                                  .micro_batches = run->plan.micro_batches,
                                  .count_tokens = plan_step_tokens,
                                  .validate = validates ? validate_loss : NULL,
                                  .validate_every = validates ? s->eval_every : 0,
                                  .validates_at_start = run->info.has_weights};
    hp_trainer_create(c, run->plan.optimizer, plan_step_loss, run, &options, &run->trainer);
    return run_settings_agree_on_config(c, run);
}

/* ---- The steps ---- */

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

/* A run saves before or after the validation of a step, depending on why it saves. */
static void compare_state(hp_ctx *c, verification *self, const span_checkpoint *expected,
                          hp_checkpoints *opened) {
    const hptrain_run *run = self->run;
    if (expected->is_validated)
        hp_trainer_validate(c, run->trainer, &(hp_validation){.size = sizeof(hp_validation)});
    hp_scope_begin(c);
    const char *differing = hp_checkpoints_compare(c, opened, run->model, run->plan.optimizer);
    if (*differing)
        failure_format(&self->difference,
                       "%s: it has its fingerprint, but leaves other bits in %s than the "
                       "checkpoint %s has",
                       name_differing_step(self->span, expected->step).text, differing,
                       expected->folder.text);
    if (*differing && !*self->change.text)
        failure_format(&self->change, "that checkpoint has changed, or a machine has miscomputed");
    hp_scope_end(c);
}

static void take_steps(hp_ctx *c, verification *self) {
    const checkpoint_span *span = self->span;
    progress shown = progress_start(span->last.step);
    hp_step_report report = {sizeof report};
    for (size_t left = span->checkpoints.count;
         left > 0 && !*self->difference.text && take_step(c, self, &report) == HP_OK;) {
        compare_step(self, &report);
        if (hp_job_leads(c) && report.targets > 0 && !report.is_skipped)
            progress_update(&shown, &report);
        const span_checkpoint *next = span->checkpoints.items[left - 1];
        if (hp_trainer_steps_done(self->run->trainer) < next->step || *self->difference.text)
            continue;
        compare_state(c, self, next, self->opened[--left]);
        hp_checkpoints_destroy(c, self->opened[left]);
    }
    progress_end(&shown);
}

/* ---- The verdict ---- */

/* Why the steps may differ though no input is known to have changed. */
static const char *guess_cause(const hptrain_settings *s) {
    return s->is_math_fast ? "the run has --math fast, whose bits only GPUs of the same model "
                             "repeat; verify with --device on such a GPU"
                           : "no hash shows a change, so a machine has miscomputed, or the "
                             "fingerprints have been edited; verify on another machine";
}

static hp_status fail_with_verdict(hp_ctx *c, const verification *self) {
    const char *change = self->change.text;
    if (!*self->difference.text)
        return run_fail(c, HP_ERROR_STATE, "%s, though that does not show in %s", change,
                        span_describe(self->span).text);
    return run_fail(c, HP_ERROR_STATE, "%s. The cause: %s", self->difference.text,
                    *change ? change : guess_cause(&self->run->settings));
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

/* The library's own error is worded for a resume. */
static hp_status explain_refused_load(hp_ctx *c, const verification *self) {
    const char *folder = self->span->first.folder.text;
    hp_error_clear(c);
    if (!*self->change.text)
        return run_fail(c, HP_ERROR_STATE,
                        "the checkpoint %s has been changed: it has other settings than the run",
                        folder);
    return run_fail(c, HP_ERROR_STATE,
                    "%s, and the steps cannot be taken again from %s, which has other settings. "
                    "Undo the change, or give --from 0 to find the first step that differs",
                    self->change.text, folder);
}

/* A change that keeps the steps from being taken at all says more than the error that it led to. */
static hp_status blame_change(hp_ctx *c, const verification *self) {
    if (self->is_load_refused)
        return explain_refused_load(c, self);
    if (!*self->change.text || hp_check(c) == HP_ERROR_JOB)
        return hp_check(c);
    failure consequence;
    failure_format(&consequence, "%s", hp_error(c));
    hp_error_clear(c);
    return run_fail(c, HP_ERROR_STATE, "%s, and the steps cannot be taken again: %s",
                    self->change.text, consequence.text);
}

static hp_status repeat_steps(hp_ctx *c, verification *self) {
    const checkpoint_span *span = self->span;
    compare_settings(c, self);
    if (hp_job_leads(c) && *self->change.text)
        log_line(LOG_LEVEL_WARNING, "%s; looking for the first step that differs",
                 self->change.text);
    if (hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "taking %s again, from %s", span_describe(span).text,
                 self->first ? span->first.folder.text : "the starting weights");
    if (make_trainer(c, self) == HP_OK)
        take_steps(c, self);
    if (hp_check(c) != HP_OK)
        return blame_change(c, self);
    return *self->change.text || *self->difference.text ? fail_with_verdict(c, self)
                                                        : report_success(c, self);
}

hp_status verify_steps(hp_ctx *c, hptrain_run *run, const checkpoint_span *span) {
    verification self = {.run = run,
                         .span = span,
                         .opened = must_allocate(span->checkpoints.count, sizeof(hp_checkpoints *)),
                         .change = span->change};
    open_checkpoints(c, &self);
    if (run_settings_agree(c, run) == HP_OK)
        repeat_steps(c, &self);
    free(self.opened);
    return hp_check(c);
}
