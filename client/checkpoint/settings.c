/* States a run's settings as typed keys, and compares them with those of the checkpoint that was
 * found. The library's own keys are all here. */
#include "checkpoint/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/files/checkpoint_settings.h"
#include "common/files/json_plain.h"

/* A run may be made longer, so these two are not always compared. */
#define WARMUP_KEY "warmup_steps"
#define SCHEDULE_STEPS_KEY "schedule_steps"

static bool check_has_memory(hp_ctx *c, bool has_memory) {
    return has_memory || CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory for a checkpoint's settings");
}

static bool compare(hp_ctx *c, const hp_checkpoints *self, json_t *stated) {
    failure why;
    return checkpoint_settings_check(self->found.settings, stated, &why) ||
           CTX_FAIL(c, HP_ERROR_STATE,
                    "cannot resume from %s, since %s; change it back, or start a new run in "
                    "another folder",
                    self->found.folder.text, why.text);
}

/* Has later saves store `stated`, which it frees, and which is NULL for lack of memory. */
static bool store(hp_ctx *c, hp_checkpoints *self, json_t *stated) {
    if (ctx_ok(c))
        check_has_memory(c, json_object_update_recursive(self->settings, stated) == 0);
    json_decref(stated);
    return ctx_ok(c);
}

/* As store, after a comparison with the checkpoint. */
static bool require(hp_ctx *c, hp_checkpoints *self, json_t *stated) {
    compare(c, self, stated);
    return store(c, self, stated);
}

/* ---- A program's settings ---- */

const char *hp_checkpoints_setting(const hp_checkpoints *self, const char *name) {
    return self && name ? json_string_value(json_object_get(self->found.setting_texts, name))
                        : NULL;
}

hp_status hp_checkpoints_require(hp_ctx *c, hp_checkpoints *self, const char *name,
                                 const char *value) {
    if (!ctx_require(c, self, "the checkpoints"))
        return hp_check(c);
    if (text_is_name(name) && text_is_name(value))
        require(c, self, json_pack("{s{ss}}", SECTION_PROGRAM, name, value));
    else
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "a setting's name and value are 1 to %d bytes of printable UTF-8",
                      NAME_SIZE - 1);
    return c->status;
}

hp_status hp_checkpoints_require_json(hp_ctx *c, hp_checkpoints *self, const char *json) {
    if (!ctx_require(c, self, "the checkpoints") ||
        !ctx_require(c, json, "hp_checkpoints_require_json: json"))
        return hp_check(c);
    json_error_t problem;
    json_t *stated = json_plain_loadb(json, strlen(json), JSON_REJECT_DUPLICATES, &problem);
    if (!stated)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "the settings are not valid JSON: %s", problem.text);
    else if (json_object_get(stated, SECTION_TRAINING) || json_object_get(stated, SECTION_PROGRAM))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the sections \"" SECTION_TRAINING "\" and \"" SECTION_PROGRAM
                      "\" are the library's; give the settings another");
    else if (!checkpoint_settings_are_valid(stated))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "the settings must be an object of sections, each an object of plain values");
    require(c, self, stated);
    return c->status;
}

/* ---- The library's settings ---- */

static json_t *training_integer(const char *key, int64_t value) {
    return json_pack("{s{sI}}", SECTION_TRAINING, key, (json_int_t)value);
}

/* JSON has no infinity, so that is stored as a string. */
static json_t *real_to_json(double value) {
    return isfinite(value) ? json_real(value) : json_string(phrase_number(value).text);
}

/* jansson's integers are signed, so a larger seed is stored as a string. */
static json_t *seed_to_json(uint64_t seed) {
    return seed <= INT64_MAX ? json_integer((json_int_t)seed) : json_sprintf("%" PRIu64, seed);
}

static json_t *describe_optimizer(const hp_ctx *c, const hp_optimizer *optimizer) {
    const hp_schedule *schedule = &optimizer->schedule;
    /* clang-format off */
    return json_pack("{s{so ss ss so so so so so so so so sb}}", SECTION_TRAINING,
                     "seed", seed_to_json(c->random.seed),
                     "optimizer", optimizer->rule->name,
                     "schedule", schedule->kind == HP_SCHEDULE_COSINE ? "cosine" : "constant",
                     "learning_rate", real_to_json(optimizer->learning_rate),
                     "schedule_floor", real_to_json(schedule->floor),
                     "beta1", real_to_json(optimizer->betas[0]),
                     "beta2", real_to_json(optimizer->betas[1]),
                     "epsilon", real_to_json(optimizer->epsilon),
                     "weight_decay", real_to_json(optimizer->weight_decay),
                     "clip", real_to_json(optimizer->clip),
                     "momentum", real_to_json(optimizer->momentum),
                     "nesterov", optimizer->nesterov);
    /* clang-format on */
}

bool checkpoints_require_optimizer(hp_ctx *c, hp_checkpoints *self, const hp_optimizer *optimizer) {
    if (!optimizer || !require(c, self, describe_optimizer(c, optimizer)))
        return ctx_ok(c);
    json_t *warmup = training_integer(WARMUP_KEY, optimizer->schedule.warmup);
    return self->options.keeps_schedule ? store(c, self, warmup) : require(c, self, warmup);
}

bool checkpoints_require_micro_batches(hp_ctx *c, hp_checkpoints *self, int64_t micro_batches) {
    return require(c, self, training_integer("micro_batches", micro_batches));
}

bool checkpoints_recheck_settings(hp_ctx *c, const hp_checkpoints *self) {
    json_t *stated = json_deep_copy(self->settings);
    if (self->options.keeps_schedule)
        json_object_del(json_object_get(stated, SECTION_TRAINING), WARMUP_KEY);
    bool is_same = check_has_memory(c, stated != NULL) && compare(c, self, stated);
    json_decref(stated);
    return is_same;
}

json_t *checkpoints_settings_to_save(const hp_checkpoints *self, const hp_optimizer *optimizer) {
    json_t *saved = json_deep_copy(self->settings);
    if (optimizer &&
        json_object_set_new(json_object_get(saved, SECTION_TRAINING), SCHEDULE_STEPS_KEY,
                            json_integer(optimizer->schedule.steps)) != 0) {
        json_decref(saved);
        return NULL;
    }
    return saved;
}

void checkpoints_load_schedule(const hp_checkpoints *self, hp_optimizer *optimizer) {
    const json_t *steps =
        checkpoint_setting_get(self->found.settings, SECTION_TRAINING, SCHEDULE_STEPS_KEY);
    if (json_is_integer(steps) && !self->options.keeps_schedule)
        optimizer->schedule.steps = json_integer_value(steps);
}
