/* Opens a folder of checkpoints, and keeps the settings that a resumed run must share. */
#include "checkpoint/checkpoints.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/scoped_text.h"
#include "runtime/sized.h"

enum { USUALLY_KEPT = 2 };

static void finalize(hp_ctx *c, void *object_pointer) {
    hp_checkpoints *self = object_pointer;
    bool was_sound = ctx_ok(c);
    if (!checkpoints_finish_save(c, self) && was_sound)
        ctx_warn(c, "%s", c->error.text); /* as nobody may look at the context again */
    manifest_close(&self->found);
    json_decref(self->settings);
    memory_free(c, self->has_newest);
    folder_map_destroy(c, &self->map);
    object_release(c, self->optimizer);
    object_release(c, self->model);
    object_release(c, self->job);
}

static void set_up(hp_ctx *c, hp_checkpoints *self, const char *folder) {
    if (self->options.keep < 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "cannot keep %" PRId64 " checkpoints",
                      self->options.keep);
    if (self->options.keep == 0)
        self->options.keep = USUALLY_KEPT;
    self->job = object_retain(c->comm->job);
    self->folder = path_format("%s", folder);
    self->settings = json_object();
    self->number = ++c->comm->job->checkpoint_folders;
    self->reconfigurations = c->comm->job->reconfigurations;
    self->has_newest = memory_array(c, (size_t)c->comm->job->world_size, sizeof *self->has_newest);
    if (job_is_outside(c)) {
        checkpoints_peek(c, self);
        return;
    }
    if (self->options.only_loads) {
        if (ctx_ok(c) && folder_map_make_private(c, &self->map))
            checkpoints_search_sound(c, self);
        return;
    }
    self->group = checkpoints_make_group(c, self);
    if (ctx_ok(c) && folder_map_make(c, &self->map, folder) && checkpoints_join_parts(c, self) &&
        checkpoints_search_sound(c, self))
        holders_check_note(c, self);
}

hp_status hp_checkpoints_create(hp_ctx *c, const char *folder,
                                const hp_checkpoints_options *options, hp_checkpoints **out) {
    if (out)
        *out = NULL;
    if (!ctx_require(c, folder, "the checkpoints' folder") ||
        !ctx_require(c, out, "the place for the checkpoints") || !job_of(c))
        return hp_check(c);
    hp_checkpoints *self = object_create(c, sizeof *self, finalize);
    if (self && SIZED_READ(c, &self->options, options, "hp_checkpoints_options"))
        set_up(c, self, folder);
    *out = object_own(c, self);
    return c->status;
}

void hp_checkpoints_destroy(hp_ctx *c, hp_checkpoints *checkpoints) {
    object_disown(c, checkpoints);
}

int64_t hp_checkpoints_step(const hp_checkpoints *self) {
    return self && self->newest.serial > 0 ? self->newest.step : -1;
}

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

bool checkpoints_check_call(hp_ctx *c, const hp_checkpoints *self, const hp_module *model,
                            const hp_optimizer *optimizer) {
    if (!ctx_require(c, self, "the checkpoints") || !ctx_require(c, model, "the model") ||
        !job_of(c))
        return false;
    return !optimizer || optimizer->model == model || REJECT(c, "the optimizer is another model's");
}

static void write_description(hp_ctx *c, FILE *out, const void *subject) {
    const hp_checkpoints *self = subject;
    fputs(checkpoint_path(self->folder.text, self->newest).text, out);
    if (self->map.holder_count > 1 && self->reconfigurations == self->job->reconfigurations)
        fprintf(out, " on %s", folder_map_describe(c, &self->map, self->has_newest).text);
}

const char *hp_checkpoints_describe(hp_ctx *c, const hp_checkpoints *self) {
    if (!ctx_require(c, self, "the checkpoints") || !job_of(c) || self->newest.serial == 0)
        return "";
    return scoped_text(c, write_description, self);
}
