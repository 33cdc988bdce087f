/* hptrain: trains a language model through the public API alone. */
#include <hp/hp.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/text.h"
#include "hptrain/dry_run.h"
#include "hptrain/memory.h"
#include "hptrain/progress.h"
#include "hptrain/sample.h"

enum { STEPS_PER_WARMUP_STEP = 20 };
static const double MOST_SAMPLES = 0x1p62;

static hp_status check_mesh(hp_ctx *c, run *self) {
    settings *s = &self->settings;
    if (s->workers == 0)
        s->workers = hp_job_size(c);
    self->is_misused = hp_check(c) == HP_OK && s->workers != hp_job_size(c) && !s->is_dry_run;
    if (self->is_misused)
        hp_fail(c, HP_ERROR_ARGUMENT,
                phrase_format("--mesh has %" PRId64 " workers, but the job has %" PRId64,
                              s->workers, hp_job_size(c))
                    .text);
    return hp_check(c);
}

static hp_status load_data(hp_ctx *c, run *self) {
    settings *s = &self->settings;
    if (!s->data)
        return HP_OK;
    hp_dataset_options options = {sizeof options, s->in_order, (uint64_t)s->seed};
    if (hp_dataset_create(c, s->data, s->length, &options, &self->data) != HP_OK)
        return hp_check(c);
    if (s->steps == 0)
        s->steps =
            (int64_t)ceil(fmin(s->epochs * (double)hp_dataset_size(self->data), MOST_SAMPLES) /
                          (double)s->global_batch);
    if (s->warmup < 0)
        s->warmup = s->is_cosine ? s->steps / STEPS_PER_WARMUP_STEP : 0;
    return HP_OK;
}

static void agree_on_number(hp_ctx *c, const char *name, int64_t value) {
    hp_job_agree(c, name, phrase_format("%" PRId64, value).text);
}

/* The trainer compares the rest. It goes first, since a shape says more than a hash does. */
static hp_status agree_on_inputs(hp_ctx *c, const run *self) {
    const settings *s = &self->settings;
    hp_job_agree(c, "config.json",
                 phrase_format("settings with hash %016" PRIx64, self->info.settings_hash).text);
    agree_on_number(c, "--seq-len", s->length);
    agree_on_number(c, "--micro-batch", s->micro_batch);
    hp_job_agree(c, "--data",
                 phrase_format("%" PRId64 " samples with hash %016" PRIx64,
                               hp_dataset_size(self->data), hp_dataset_hash(self->data))
                     .text);
    if (s->is_model_divided) {
        agree_on_number(c, "--sample", s->sample_length);
        agree_on_number(c, "the length of --prompt", s->prompt ? (int64_t)strlen(s->prompt) : 0);
    }
    hp_job_agree(c, "--no-shuffle", s->in_order ? "it on" : "it off");
    hp_job_agree(c, "--precision", s->is_bfloat16 ? "bf16" : "f32");
    agree_on_number(c, "--steps", s->steps);
    return hp_check(c);
}

static hp_status make_trainer(hp_ctx *c, run *self, const char *axes) {
    run_make_plan(c, self, hp_job_mesh(c, NULL, axes));
    memory_wrap_blocks(c, self, hp_job_leads(c));
    hp_check_memory_fits(c, &self->plan, self->settings.memory_limit);
    hp_module_to_empty(c, self->model, NULL, true);
    hp_module_init_parameters(c, self->model);
    hp_trainer_options options = {sizeof options, self->plan.micro_batches, self->settings.metrics};
    return hp_trainer_create(c, self->plan.optimizer, run_summed_loss, self, &options,
                             &self->trainer);
}

static void announce(hp_ctx *c, const run *self) {
    int64_t weights = 0;
    hp_scope_begin(c);
    for (int64_t i = 0; i < hp_module_parameter_count(c, self->model); i++)
        weights += hp_tensor_count(c, hp_module_parameter_at(c, self->model, i, NULL));
    hp_scope_end(c);
    const settings *s = &self->settings;
    double epochs =
        (double)s->steps * (double)s->global_batch / (double)hp_dataset_size(self->data);
    log_line(LOG_LEVEL_INFO,
             "%.2fM weights, %.3g epochs, %" PRId64 " worker%s of %" PRId64 " thread%s",
             (double)weights / 1e6, epochs, hp_job_size(c), hp_job_size(c) == 1 ? "" : "s",
             hp_ctx_threads(c), hp_ctx_threads(c) == 1 ? "" : "s");
    if (s->is_model_divided)
        log_line(LOG_LEVEL_INFO, "%s", hp_parallel_describe(c, self->model));
}

static hp_status train(hp_ctx *c, run *self) {
    if (hp_job_leads(c))
        announce(c, self);
    progress shown = progress_start(self->settings.steps);
    hp_step_report report = {sizeof report};
    while (hp_trainer_steps_done(self->trainer) < self->settings.steps &&
           hp_trainer_step(c, self->trainer, &report) == HP_OK)
        if (hp_job_leads(c))
            progress_update(&shown, &report);
    progress_end(&shown);
    hp_run_report result = {sizeof result};
    if (hp_trainer_finish(c, self->trainer, &result) == HP_OK && hp_job_leads(c))
        log_line(LOG_LEVEL_INFO, "done: weights_hash %016" PRIx64 ", peak memory %s",
                 result.weights_hash, phrase_bytes((double)result.peak_rss_bytes).text);
    return hp_check(c);
}

static void carry_out(hp_ctx *c, run *self) {
    const settings *s = &self->settings;
    phrase axes = s->mesh ? phrase_format("%s", s->mesh) : phrase_format("dp=%" PRId64, s->workers);
    if (s->is_dry_run && hp_job_leads(c))
        dry_run_print(c, self, axes.text);
    if (s->is_dry_run || make_trainer(c, self, axes.text) != HP_OK ||
        agree_on_inputs(c, self) != HP_OK || train(c, self) != HP_OK)
        return;
    if (s->sample_length > 0 && (hp_job_leads(c) || s->is_model_divided))
        sample_print(c, self->model, s);
}

static void print_warning(void *payload, const char *message) {
    (void)payload;
    log_line(LOG_LEVEL_WARNING, "%s", message);
}

int main(int argc, char **argv) {
    run self = {.settings = settings_parse(argc, argv), .info = {sizeof self.info}};
    hp_ctx *c;
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), (uint64_t)self.settings.seed,
                                    .warn = print_warning,
                                    .swap_folder = self.settings.swap_folder},
                  &c);
    hp_job_join(c, NULL);
    if (check_mesh(c, &self) == HP_OK && run_load_model(c, &self) == HP_OK &&
        load_data(c, &self) == HP_OK)
        carry_out(c, &self);
    hp_job_leave(c);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        log_line(LOG_LEVEL_ERROR, "%s", hp_error(c));
    hp_ctx_destroy(c);
    if (self.is_misused)
        return EXIT_USAGE;
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
