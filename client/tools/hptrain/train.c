/* `hptrain` without a command: settles what the flags leave open, and starts the loop. */
#include <inttypes.h>
#include <math.h>

#include "hptrain/commands.h"
#include "hptrain/dry_run.h"
#include "hptrain/facts.h"
#include "hptrain/loop.h"
#include "hptrain/out.h"
#include "hptrain/rules.h"

enum { STEPS_PER_WARMUP_STEP = 20, SAMPLES_PER_VALIDATION_SAMPLE = 20, VALIDATION_BATCHES = 4 };
static const double MOST_SAMPLES = 0x1p62;
static const double RATE_FROM_SCRATCH = 1e-3;
static const double RATE_WITH_WEIGHTS = 5e-5;
static const double RATE_WITH_LORA = 3e-4;

static hp_status split_data(hp_ctx *c, run *self) {
    settings *s = &self->settings;
    int64_t samples = hp_dataset_size(self->data);
    if (s->validation_samples < 0)
        s->validation_samples =
            min_i64(samples / SAMPLES_PER_VALIDATION_SAMPLE, VALIDATION_BATCHES * s->global_batch);
    if (s->validation_samples >= samples)
        return run_reject_flags(c, self,
                                "--val-samples is %" PRId64 ", which leaves none of the %" PRId64
                                " to train on",
                                s->validation_samples, samples);
    if (s->validation_samples > 0)
        hp_dataset_create_from_end(c, self->data, s->validation_samples, &self->validation);
    if (s->steps == 0)
        s->steps =
            (int64_t)ceil(fmin(s->epochs * (double)hp_dataset_size(self->data), MOST_SAMPLES) /
                          (double)s->global_batch);
    return hp_check(c);
}

static void settle_rate_and_warmup(run *self) {
    settings *s = &self->settings;
    if (s->learning_rate < 0 && s->lora_rank > 0)
        s->learning_rate = RATE_WITH_LORA;
    if (s->learning_rate < 0)
        s->learning_rate = self->info.has_weights ? RATE_WITH_WEIGHTS : RATE_FROM_SCRATCH;
    self->warmup_follows_steps = s->warmup < 0 && s->is_cosine;
    if (s->warmup < 0)
        s->warmup = s->is_cosine ? s->steps / STEPS_PER_WARMUP_STEP : 0;
}

hp_status train_command(hp_ctx *c, run *self) {
    const settings *s = &self->settings;
    if (rules_read(c, self) != HP_OK || run_load_model(c, self) != HP_OK ||
        run_load_tokenizer(c, self) != HP_OK)
        return hp_check(c);
    self->keeping =
        (hp_checkpoints_options){.size = sizeof self->keeping,
                                 .keep = s->kept,
                                 .skips_frozen = s->lora_rank > 0 && self->info.has_weights,
                                 .keeps_schedule = true};
    if (s->is_dry_run) {
        settle_rate_and_warmup(self);
        return hp_job_leads(c) ? dry_run_print(c, self) : HP_OK;
    }
    if (out_check_places(c, self) != HP_OK || run_load_data(c, self) != HP_OK ||
        split_data(c, self) != HP_OK)
        return hp_check(c);
    settle_rate_and_warmup(self);
    if (facts_agree(c, self) != HP_OK || (s->saves && out_open(c, self) != HP_OK))
        return hp_check(c);
    return loop_run(c, self);
}
