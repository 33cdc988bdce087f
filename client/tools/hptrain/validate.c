/* Checks, makes and reports a run's validations. The trainer counts them and keeps the best
 * weights, so that both come through every recovery. */
#include "hptrain/validate.h"

#include <inttypes.h>
#include <math.h>

#include "common/program/log.h"
#include "hptrain/eval.h"

enum { DEFAULT_STEPS_BETWEEN = 100 };

/* A whole fine-tune may be shorter than the usual interval, which would leave nothing to choose
 * from. The number of steps plays no part, so that a run can be made longer. */
static int64_t default_interval(const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (!settings_decide_on_validation(s) || !self->info.has_weights || !self->data)
        return DEFAULT_STEPS_BETWEEN;
    return min_i64(divide_up(hp_dataset_size(self->data), s->global_batch), DEFAULT_STEPS_BETWEEN);
}

/* The first validation after a step only sets the loss to beat, and the last ends the run anyway.
 */
static void warn_of_few_validations(hp_ctx *c, const hptrain_settings *s) {
    int64_t before_end = (s->steps - 1) / s->eval_every;
    bool is_too_few = s->patience > 0 ? before_end <= s->patience : before_end == 0;
    if (is_too_few && run_reports_setup(c))
        log_line(LOG_LEVEL_WARNING,
                 "%" PRId64 " steps have %" PRId64 " validation%s before their end, too few for "
                 "--%s; lower --eval-every, which is %" PRId64,
                 s->steps, before_end, before_end == 1 ? "" : "s",
                 s->patience > 0 ? "patience" : "keep-best", s->eval_every);
}

hp_status validate_check_flags(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    if (s->eval_every < 0)
        s->eval_every = default_interval(self);
    if (!settings_decide_on_validation(s))
        return hp_check(c);
    const char *name = s->keeps_best ? "--keep-best" : "--patience";
    if (s->eval_every == 0)
        return run_reject_flags(c, self,
                                "%s compares validations, but --eval-every 0 makes only one, at "
                                "the end; give --eval-every a number of steps",
                                name);
    if (self->data && !self->validation)
        return run_reject_flags(c, self,
                                "%s needs validation, but none of the %" PRId64
                                " samples is held out; give --val-data, or --val-samples above 0",
                                name, hp_dataset_size(self->data));
    if (self->data)
        warn_of_few_validations(c, s);
    return hp_check(c);
}

double validate_loss(hp_ctx *c, void *payload) {
    const hptrain_run *self = payload;
    return eval_measure(c, self, self->validation).loss;
}

hp_validation validate_if_due(hp_ctx *c, const hptrain_run *self, progress *shown,
                              live_results *live) {
    hp_validation found = {sizeof found, .step = -1};
    if (hp_trainer_validate(c, self->trainer, &found) != HP_OK || found.step < 0 ||
        hp_trainer_record(c, self->trainer, "val_loss", found.loss) != HP_OK || !hp_job_leads(c))
        return found;
    results_add_validation(c, self, live, &found);
    progress_end(shown);
    log_line(LOG_LEVEL_INFO, "after step %" PRId64 ": validation loss %.4f, perplexity %.2f",
             found.step, found.loss, exp(found.loss));
    return found;
}

bool validate_ends_run(hp_ctx *c, const hptrain_run *self, const hp_validation *found) {
    const hptrain_settings *s = &self->settings;
    bool ends = s->patience > 0 && found->without_improvement >= s->patience;
    if (ends && hp_job_leads(c))
        log_line(LOG_LEVEL_INFO,
                 "stopping early after step %" PRId64 " of %" PRId64 ": the loss has not improved "
                 "in %" PRId64 " validation%s",
                 found->step, s->steps, s->patience, s->patience == 1 ? "" : "s");
    return ends;
}

hp_status validate_report_best(hp_ctx *c, const hptrain_run *self) {
    hp_history history = {sizeof history};
    if (!self->settings.keeps_best || hp_trainer_history(c, self->trainer, &history) != HP_OK ||
        history.best_step < 0)
        return hp_check(c);
    if (hp_job_leads(c) && history.best_step == 0)
        log_line(LOG_LEVEL_WARNING,
                 "--keep-best keeps the starting weights, as no step has improved on their "
                 "validation loss of %.4f; a lower --lr or --eval-every may help",
                 history.best_loss);
    else if (hp_job_leads(c))
        log_line(LOG_LEVEL_INFO,
                 "--keep-best keeps the weights after step %" PRId64 ", with validation loss %.4f",
                 history.best_step, history.best_loss);
    hp_trainer_record(c, self->trainer, "best_step", (double)history.best_step);
    return hp_trainer_record(c, self->trainer, "best_val_loss", history.best_loss);
}
