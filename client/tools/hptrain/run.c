/* Builds what hptrain works on. */
#include "hptrain/run.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/failure.h"
#include "common/program/log.h"
#include "hptrain/model.h"
#include "hptrain/unfinished.h"

PRINTF_LIKE(3, 0)
static hp_status fail_with(hp_ctx *c, hp_status status, const char *format, va_list arguments) {
    failure why;
    vsnprintf(why.text, sizeof why.text, format, arguments);
    return hp_fail(c, status, why.text);
}

hp_status run_fail(hp_ctx *c, hp_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status = fail_with(c, status, format, arguments);
    va_end(arguments);
    return status;
}

hp_status run_reject_flags(hp_ctx *c, run *self, const char *format, ...) {
    self->is_misused = self->is_misused || hp_check(c) == HP_OK;
    va_list arguments;
    va_start(arguments, format);
    hp_status status = fail_with(c, HP_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return status;
}

bool run_reports_setup(hp_ctx *c) {
    return hp_check(c) == HP_OK && (hp_job_is_newcomer(c) ? hp_job_rank(c) == 0 : hp_job_leads(c));
}

hp_status run_flush_output(hp_ctx *c) {
    if (fflush(stdout) != 0 || ferror(stdout))
        hp_fail(c, HP_ERROR_FILE, "cannot write to standard output");
    return hp_check(c);
}

static hp_tensor loss_of(hp_ctx *c, const run *self, hp_tensor tokens, hp_tensor following) {
    hp_tensor logits = hp_cast(c, hp_call(c, self->model, NULL, tokens), HP_FLOAT32);
    return hp_cross_entropy(c, logits, following,
                            &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

hp_tensor run_loss_of(hp_ctx *c, const run *self, hp_dataset *data, int64_t first, int64_t count,
                      int64_t *targets) {
    hp_tensor tokens;
    hp_tensor following;
    hp_dataset_read(c, data, first, count, &tokens, &following, targets);
    return loss_of(c, self, tokens, following);
}

/* A micro-batch without data, for planning. */
static hp_tensor rehearsed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                                int64_t *targets) {
    (void)step;
    (void)index;
    const run *self = payload;
    const settings *s = &self->settings;
    hp_tensor tokens =
        hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(s->micro_batch, run_planned_length(self)));
    *targets = hp_tensor_count(c, tokens);
    return loss_of(c, self, tokens, hp_clone(c, tokens));
}

hp_status run_spread_model(hp_ctx *c, run *self, hp_mesh *mesh) {
    const settings *s = &self->settings;
    hp_parallel_plan spread = {sizeof spread,
                               .mesh = mesh,
                               .zero = s->zero,
                               .blocks = self->info.blocks,
                               .schedule = s->pipeline,
                               .stages_per_worker = s->stages_per_worker,
                               .example = rehearsed_loss,
                               .payload = self};
    if (hp_check(c) == HP_OK)
        self->is_misused = hp_parallel_apply(c, self->model, &spread) == HP_ERROR_ARGUMENT;
    return hp_check(c);
}

hp_status run_make_plan(hp_ctx *c, run *self, hp_mesh *mesh) {
    const settings *s = &self->settings;
    run_spread_model(c, self, mesh);
    hp_schedule schedule = {
        sizeof schedule, .kind = s->is_cosine ? HP_SCHEDULE_COSINE : HP_SCHEDULE_CONSTANT,
        .warmup = s->warmup, .steps = self->horizon > 0 ? self->horizon : s->steps};
    hp_optimizer_options adamw = {sizeof adamw, .schedule = s->is_dry_run ? NULL : &schedule,
                                  .clip = s->clip, .weight_decay = s->weight_decay,
                                  .betas = s->betas};
    hp_optimizer *optimizer;
    hp_adamw_create(c, self->model, s->learning_rate, &adamw, &optimizer);
    self->plan = (hp_training_plan){
        sizeof self->plan,
        .optimizer = optimizer,
        .loss = rehearsed_loss,
        .payload = self,
        .micro_batches = s->global_batch / s->micro_batch,
        .checkpoints = s->saves && s->checkpoint_every > 0 ? &self->keeping : NULL};
    return hp_check(c);
}

hp_status run_make_ready(hp_ctx *c, run *self) {
    if (!self->info.has_weights && !self->settings.from_scratch && hp_job_leads(c) &&
        hp_check(c) == HP_OK)
        log_line(LOG_LEVEL_WARNING, "%s has no weights, so they are random", self->settings.model);
    run_spread_model(c, self, hp_job_mesh(c, NULL, self->axes.text));
    hp_module_to_empty(c, self->model, NULL, true);
    return self->checkpoints ? unfinished_load(c, self) : run_load_weights(c, self, self->model);
}
