/* Validates when that is due, and gives a run's history and best weights to its program. */
#include "train/validation.h"

#include <math.h>

#include "optim/best_weights.h"
#include "optim/history.h"
#include "parallel/full_state.h"
#include "runtime/sized.h"

bool validation_set_up(hp_ctx *c, hp_trainer *self, const hp_trainer_options *options) {
    const hp_optimizer *optimizer = self->optimizer;
    self->validate = options->validate;
    self->validate_every = options->validate_every;
    self->validates_at_start = options->validates_at_start != 0;
    if (self->validate_every < 0 || (self->validate_every > 0 && !self->validate))
        return REJECT(c, "validate_every needs `validate`, and cannot be negative");
    if (self->validate && !optimizer->history)
        return REJECT(c, "`validate` needs an optimizer that was made with keeps_history");
    if (!optimizer->keeps_best)
        return ctx_ok(c);
    if (!self->validate)
        return REJECT(c, "an optimizer with keeps_best needs a trainer with `validate`");
    const parameter_list *buffers = module_list(c, optimizer->model, ROLE_BUFFER);
    return buffers &&
           (buffers->count == 0 ||
            REJECT(c, "keeps_best keeps only parameters, and the model has the buffer %s",
                   buffers->items[0].path->text));
}

/* ---- Validating ---- */

static bool is_due(const hp_trainer *self, int64_t steps_done) {
    if (!self->validate)
        return false;
    if (steps_done == 0)
        return self->validates_at_start;
    return steps_done == self->steps ||
           (self->validate_every > 0 && steps_done % self->validate_every == 0);
}

bool validation_catch_up(hp_ctx *c, const hp_trainer *self) {
    training_history *history = self->optimizer->history;
    int64_t done = self->optimizer->steps_done;
    if (!ctx_ok(c) || !is_due(self, done) || history->last.step == done)
        return ctx_ok(c);
    scope opened = scope_open(c);
    double loss = self->validate(c, self->work.payload);
    scope_close(c, opened);
    if (ctx_ok(c))
        history_add_validation(history, (validated_loss){.step = done, .loss = loss});
    return ctx_ok(c);
}

typedef struct validation_call {
    hp_trainer *trainer;
    hp_validation found;
} validation_call;

static bool attempt_validation(hp_ctx *c, void *user) {
    validation_call *self = user;
    const training_history *history = self->trainer->optimizer->history;
    if (!validation_catch_up(c, self->trainer))
        return false;
    self->found = (hp_validation){.step = history->last.step,
                                  .loss = history->last.loss,
                                  .without_improvement = history->without_improvement};
    return true;
}

static void blank_validation(void *result, int64_t steps_done) {
    (void)steps_done;
    *(hp_validation *)result = (hp_validation){.step = -1, .loss = NAN};
}

hp_status hp_trainer_validate(hp_ctx *c, hp_trainer *trainer, hp_validation *result) {
    validation_call self = {.trainer = trainer};
    blank_validation(&self.found, 0);
    if (!ctx_require(c, trainer, "the trainer") ||
        !ctx_require(c, result, "hp_trainer_validate: result") || !job_of(c) ||
        !SIZED_WRITE(c, result, &self.found, "hp_validation"))
        return hp_check(c);
    _Static_assert(sizeof self.found <= REPLAY_RESULT_SIZE, "the replay log keeps it");
    retryable operation = {.name = "a validation",
                           .attempt = attempt_validation,
                           .user = &self,
                           .result = &self.found,
                           .result_size = sizeof self.found,
                           .blank_result = blank_validation,
                           .only_measures = true};
    if (is_due(trainer, hp_trainer_steps_done(trainer)) && retryable_run(c, &operation))
        SIZED_WRITE(c, result, &self.found, "hp_validation");
    return c->status;
}

/* ---- The results ---- */

hp_status hp_trainer_history(hp_ctx *c, const hp_trainer *trainer, hp_history *history) {
    if (!ctx_require(c, trainer, "the trainer") ||
        !ctx_require(c, history, "hp_trainer_history: history"))
        return hp_check(c);
    const training_history *kept = trainer->optimizer->history;
    if (!kept) {
        ctx_set_error(c, HP_ERROR_STATE, "the optimizer was made without keeps_history");
        return hp_check(c);
    }
    hp_history described = {.steps_done = trainer->optimizer->steps_done,
                            .steps = kept->steps.points,
                            .step_count = kept->steps.count,
                            .validations = kept->validations.points,
                            .validation_count = kept->validations.count,
                            .best_step = kept->best.step,
                            .best_loss = kept->best.loss};
    SIZED_WRITE(c, history, &described, "hp_history");
    return c->status;
}

void validation_swap_best(hp_ctx *c, hp_trainer *self) {
    best_weights_swap(c, self->optimizer);
    self->has_best_swapped_in = self->optimizer->keeps_best && !self->has_best_swapped_in;
}

typedef struct export_call {
    hp_trainer *trainer;
    hp_exporter exporter;
} export_call;

static bool attempt_export(hp_ctx *c, void *user) {
    const export_call *self = user;
    hp_trainer *trainer = self->trainer;
    if (!trainer_prepare(c, trainer) || !validation_catch_up(c, trainer))
        return false;
    validation_swap_best(c, trainer);
    uint64_t hash = full_state_hash(c, trainer->work.plan, trainer->optimizer->model);
    scope opened = scope_open(c);
    if (ctx_ok(c))
        self->exporter(c, trainer->work.payload, hash);
    scope_close(c, opened);
    validation_swap_best(c, trainer);
    return ctx_ok(c);
}

hp_status hp_trainer_export(hp_ctx *c, hp_trainer *trainer, hp_exporter exporter) {
    if (!exporter)
        return hp_fail(c, HP_ERROR_ARGUMENT, "hp_trainer_export: exporter is NULL");
    export_call self = {.trainer = trainer, .exporter = exporter};
    /* With the name of hp_model_save's operation, it takes no further kind in the replay log. */
    if (ctx_require(c, trainer, "the trainer") && job_of(c))
        retryable_run(c, &(retryable){.name = "the saving of a model",
                                      .saves_state = true,
                                      .attempt = attempt_export,
                                      .user = &self});
    return hp_check(c);
}
