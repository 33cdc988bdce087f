/* The settings that a resumed run must share with its checkpoint. */
#include "checkpoint/settings.h"

#include <inttypes.h>
#include <string.h>

const char *hp_checkpoints_setting(const hp_checkpoints *self, const char *name) {
    return self && name ? json_string_value(json_object_get(self->found.settings, name)) : NULL;
}

static void store_setting(hp_ctx *c, hp_checkpoints *self, const char *name, const char *value) {
    if (json_object_set_new(self->settings, name, json_string(value)) != 0)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a setting");
}

/* One that the checkpoint lacks may be newer than the release that wrote it. */
hp_status hp_checkpoints_require(hp_ctx *c, hp_checkpoints *self, const char *name,
                                 const char *value) {
    if (!ctx_require(c, self, "the checkpoints"))
        return hp_check(c);
    const char *stored = hp_checkpoints_setting(self, name);
    if (!text_is_name(name) || !text_is_name(value))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a setting's name and value are 1 to %d bytes of printable UTF-8",
                      NAME_SIZE - 1);
    else if (stored && strcmp(stored, value) != 0)
        ctx_set_error(c, HP_ERROR_STATE,
                      "cannot resume from %s, since %s has changed from %s to %s; change it back, "
                      "or start a new run in another folder",
                      self->found.folder.text, name, stored, value);
    else
        store_setting(c, self, name, value);
    return c->status;
}

/* Checkpoints store these names and values, so none can be reworded. */
bool checkpoints_require_optimizer(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer) {
    if (!optimizer)
        return ctx_ok(c);
    const struct {
        const char *name;
        double value;
    } numbers[] = {{"the learning rate", optimizer->learning_rate},
                   {"the schedule's floor", optimizer->schedule.floor},
                   {"the first beta", optimizer->betas[0]},
                   {"the second beta", optimizer->betas[1]},
                   {"epsilon", optimizer->epsilon},
                   {"the weight decay", optimizer->weight_decay},
                   {"the clipping norm", optimizer->clip},
                   {"the momentum", optimizer->momentum},
                   {"Nesterov's method", optimizer->nesterov}};
    hp_checkpoints_require(c, self, "the seed", phrase_format("%" PRIu64, c->random.seed).text);
    hp_checkpoints_require(c, self, "the optimizer", optimizer->rule->name);
    hp_checkpoints_require(c, self, "the schedule",
                           optimizer->schedule.kind == HP_SCHEDULE_COSINE ? "cosine" : "constant");
    phrase warmup = phrase_number((double)optimizer->schedule.warmup);
    if (self->options.keeps_schedule)
        store_setting(c, self, WARMUP_SETTING, warmup.text);
    else
        hp_checkpoints_require(c, self, WARMUP_SETTING, warmup.text);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        hp_checkpoints_require(c, self, numbers[i].name, phrase_number(numbers[i].value).text);
    return ctx_ok(c);
}

bool checkpoints_require_micro_batches(hp_ctx *c, hp_checkpoints *self, int64_t micro_batches) {
    return hp_checkpoints_require(c, self, "the micro-batches in a step",
                                  phrase_format("%" PRId64, micro_batches).text) == HP_OK;
}
