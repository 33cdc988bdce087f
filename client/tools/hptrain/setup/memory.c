/* Wraps the model's blocks for activation offload and recomputation. */
#include "hptrain/setup/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "common/text/text.h"
#include "hptrain/setup/data.h"

enum { SAMPLES_FOR_AVERAGE = 4096 };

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

/* A block's wrapper, whose payload is the tokens of an average micro-batch. */
static hp_status recompute_if_long(hp_ctx *c, void *average, const hp_callback *block,
                                   const hp_tensor *inputs, int64_t input_count, hp_tensor *outputs,
                                   int64_t output_count) {
    if (hp_tensor_size(c, inputs[0], 1) <= *(const int64_t *)average)
        return block->function(c, block->payload, inputs, input_count, outputs, output_count);
    hp_recompute_options selective = {.size = sizeof selective, .policy = hp_policy_save_costly};
    return hp_recompute(c, block, inputs, input_count, outputs, output_count, &selective);
}

/* The longest micro-batch sets a run's memory, and more records have longer ones. So those above
 * the average are recomputed selectively, which repeats no matmul and changes no bit. It takes
 * records so uneven that the longest micro-batch, which a dry run measures, is still the largest
 * after that. */
static void level_long_micro_batches(hp_ctx *c, const hptrain_run *self) {
    int64_t samples = min_i64(hp_dataset_size(self->data), SAMPLES_FOR_AVERAGE);
    int64_t mean = samples > 0 ? hp_dataset_count_inputs(c, self->data, 0, samples) / samples : 0;
    if (mean == 0 || data_planned_length(self) < 2 * mean)
        return;
    int64_t *average = must(malloc(sizeof *average));
    *average = self->settings.micro_batch * mean;
    hp_wrapper_options options = {
        .size = sizeof options, .function = recompute_if_long, .payload = average, .destroy = free};
    hp_recompute_wrap(c, self->model, self->info.blocks, &options);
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
    else if (s->recompute == RECOMPUTE_NONE && !self->is_padded)
        level_long_micro_batches(c, self);
    return hp_check(c);
}
