/* `hptrain` without a command: settles what the flags leave open, and starts the loop. */
#include "hptrain/train.h"

#include "hptrain/dry_run.h"
#include "hptrain/loop.h"
#include "hptrain/setup/batches.h"
#include "hptrain/setup/data.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/out.h"
#include "hptrain/setup/piped_data.h"
#include "hptrain/setup/rules.h"
#include "hptrain/setup/run_settings.h"
#include "hptrain/validate.h"
#include "hptrain/worker_choice.h"

enum { STEPS_PER_WARMUP_STEP = 20, STEPS_FROM_SCRATCH = 1000, EPOCHS_WITH_WEIGHTS = 3 };
static const double RATE_FROM_SCRATCH = 1e-3;
static const double RATE_WITH_WEIGHTS = 5e-5;
static const double RATE_WITH_LORA = 3e-4;

/* Migration: a run of release 0.1.0 has the default of one without weights. */
static void settle_steps(hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    if (s->steps > 0)
        return;
    if (s->epochs == 0 && self->info.has_weights && self->rules != RULES_0_1)
        s->epochs = EPOCHS_WITH_WEIGHTS;
    s->steps =
        s->epochs > 0 && self->data ? batches_count_steps(self, s->epochs) : STEPS_FROM_SCRATCH;
}

static void settle_rate_and_warmup(hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    if (s->learning_rate < 0 && s->lora_rank > 0)
        s->learning_rate = RATE_WITH_LORA;
    if (s->learning_rate < 0)
        s->learning_rate = self->info.has_weights ? RATE_WITH_WEIGHTS : RATE_FROM_SCRATCH;
    self->warmup_follows_steps = s->warmup < 0 && s->is_cosine;
    if (s->warmup < 0)
        s->warmup = s->is_cosine ? s->steps / STEPS_PER_WARMUP_STEP : 0;
}

hp_status train_prepare(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (rules_read(c, self) != HP_OK || model_build(c, self) != HP_OK ||
        model_load_tokenizer(c, self) != HP_OK)
        return hp_check(c);
    self->checkpoint_options = (hp_checkpoints_options){
        .size = sizeof self->checkpoint_options,
        .keep = s->kept,
        .skips_frozen = s->lora_rank > 0 && (self->info.has_weights || self->rounds_base),
        .keeps_schedule = true};
    if (out_check_places(c, self) != HP_OK ||
        (s->data_paths.count > 0 && data_load_for_training(c, self) != HP_OK))
        return hp_check(c);
    if (model_choose_trained_tokens(c, self) != HP_OK)
        return hp_check(c);
    settle_steps(self);
    settle_rate_and_warmup(self);
    return validate_check_flags(c, self);
}

hp_status train_command(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (train_prepare(c, self) != HP_OK)
        return hp_check(c);
    if (worker_choice_is_asked())
        return worker_choice_answer(c, self, 1);
    if (s->is_dry_run)
        return hp_job_leads(c) ? dry_run_print(c, self) : HP_OK;
    if (run_settings_agree(c, self) != HP_OK ||
        (s->saves && (out_open(c, self) != HP_OK || piped_data_keep(c, self) != HP_OK)))
        return hp_check(c);
    return loop_run(c, self);
}
