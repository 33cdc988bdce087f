/* Wraps the model's blocks for activation offload and recomputation, and checks that the run fits
 * in memory. */
#include "hptrain/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/text/text.h"
#include "hptrain/data.h"

static void fit_budget(hp_ctx *c, const hptrain_run *self, bool reports_choice) {
    const hptrain_settings *s = &self->settings;
    hp_recompute_choice choice = {sizeof choice};
    hp_training_fit_activations(c, &self->plan, self->info.blocks, s->activation_budget, &choice);
    if (hp_check(c) == HP_OK && reports_choice)
        log_line(LOG_LEVEL_INFO,
                 "to fit %s of activations: of %" PRId64 " blocks, %" PRId64
                 " are recomputed in full and %" PRId64 " selectively",
                 phrase_bytes((double)s->activation_budget).text, choice.modules, choice.full,
                 choice.selective);
}

hp_status memory_wrap_blocks(hp_ctx *c, const hptrain_run *self, bool reports_choice) {
    const hptrain_settings *s = &self->settings;
    hp_recompute_options recompute = {
        sizeof recompute,
        .policy = s->recompute == RECOMPUTE_SELECTIVE ? hp_policy_save_costly : NULL};
    if (s->swap_folder && access(s->swap_folder, W_OK | X_OK) != 0)
        return run_fail(c, HP_ERROR_FILE, "--swap: cannot write in \"%s\": %s", s->swap_folder,
                        strerror(errno));
    if (s->swap_folder)
        hp_swap_wrap(c, self->model, self->info.blocks);
    if (s->recompute != RECOMPUTE_NONE)
        hp_recompute_wrap(
            c, self->model, self->info.blocks,
            &(hp_wrapper_options){sizeof(hp_wrapper_options), .recompute = &recompute});
    if (s->activation_budget > 0)
        fit_budget(c, self, reports_choice);
    return hp_check(c);
}

/* Adds to the error that the run does not fit, if a record's length may be the cause. */
static void name_longest_record(hp_ctx *c, const hptrain_run *self) {
    int64_t longest = data_planned_length(self);
    if (self->settings.given_length > 0 || longest <= HP_DATASET_TEXT_LENGTH)
        return;
    failure before;
    failure_format(&before, "%s", hp_error(c));
    hp_error_clear(c);
    run_fail(c, HP_ERROR_MEMORY,
             "%s. The longest record has %" PRId64 " tokens; --seq-len cuts it shorter",
             before.text, longest + 1);
}

hp_status memory_check_fits(hp_ctx *c, hptrain_run *self) {
    hp_training_plan bare = self->plan;
    bare.checkpoints = NULL;
    self->save_options = (hp_checkpoints_save_options){sizeof self->save_options};
    if (hp_training_check_memory(c, &bare, self->settings.memory_limit) == HP_ERROR_MEMORY)
        name_longest_record(c, self);
    if (hp_check(c) != HP_OK || !self->plan.checkpoints ||
        hp_training_check_memory(c, &self->plan, self->settings.memory_limit) != HP_ERROR_MEMORY)
        return hp_check(c);
    hp_error_clear(c);
    self->save_options.waits = true;
    log_line(LOG_LEVEL_WARNING,
             "there is no memory for a snapshot, so training waits while a checkpoint is written");
    return HP_OK;
}
