/* Decides whether a run has base weights, and refuses --base-dtype where nothing is frozen. */
#include "hptrain/setup/base_dtype.h"

#include "common/files/checkpoint_settings.h"

static void freeze_all(hp_ctx *c, hp_module *model) {
    hp_scope_begin(c);
    for (int64_t i = 0; i < hp_module_parameter_count(c, model); i++)
        hp_tensor_set_requires_grad(c, hp_module_parameter_at(c, model, i, NULL), false);
    hp_scope_end(c);
}

/* A model that is only run, and takes nothing from a checkpoint, is frozen as a whole. Random
 * weights that keep their values are left as they are, for a checkpoint to hold. */
hp_status base_dtype_apply(hp_ctx *c, hptrain_run *self, const hp_model_options *reading) {
    const hptrain_settings *s = &self->settings;
    bool trains = s->command == COMMAND_TRAIN;
    bool may_round = s->base_dtype > HP_BASE_FLOAT32;
    if (hp_check(c) != HP_OK || s->command == COMMAND_EXPORT)
        return hp_check(c);
    if (s->lora_rank == 0 && trains && may_round)
        return run_reject_flags(c, self, "--base-dtype is for frozen weights, so it needs --lora");
    if (self->checkpoints && !self->checkpoint_options.skips_frozen && may_round)
        return run_reject_flags(c, self,
                                "--base-dtype is for the weights of a model's folder, but those of "
                                "this unfinished run are in its checkpoint");
    if ((s->lora_rank == 0 && (trains || self->checkpoints)) ||
        (!self->info.has_weights && !may_round))
        return HP_OK;
    if (s->lora_rank == 0)
        freeze_all(c, self->model);
    hp_model_options quietly = *reading;
    quietly.is_quiet = true;
    hp_model_set_base_dtype(c, self->model, s->model, &quietly, s->base_dtype, &self->rounds_base);
    /* A checkpoint that lacks the key could not refuse the change by itself. */
    if (self->rounds_base && trains && self->decays_everything)
        return run_reject_flags(c, self, "an earlier release began this run, without --base-dtype");
    return hp_check(c);
}

const char *base_dtype_describe(const hptrain_run *self) {
    return settings_base_dtype_name(self->rounds_base ? self->settings.base_dtype
                                                      : HP_BASE_FLOAT32);
}

hp_base_dtype base_dtype_of_checkpoint(const json_t *stored) {
    hp_base_dtype found = settings_find_base_dtype(
        json_string_value(checkpoint_setting_get(stored, SECTION_FLAGS, "base_dtype")));
    return found == HP_BASE_FLOAT32 ? HP_BASE_AS_STORED : found;
}
