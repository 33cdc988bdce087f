/* Reads a run's rules from its checkpoints, and passes them to the job's other workers. */
#include "hptrain/setup/rules.h"

#include <stddef.h>
#include <string.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_settings.h"
#include "common/program/must.h"

/* A default that decides the weights, and has changed. A run that began before keeps the old one.
 */
typedef struct changed_default {
    const char *key; /* in the section "hptrain"; a checkpoint without it has the old value */
    const char *old_value;
    const char *new_value;
    size_t is_old; /* the offset of a bool in hptrain_run */
} changed_default;

static const changed_default CHANGED[] = {
    {.key = "batches",
     .old_value = "padded",
     .new_value = "packed",
     .is_old = offsetof(hptrain_run, is_padded)},
    {.key = "decayed",
     .old_value = "all",
     .new_value = "matrices",
     .is_old = offsetof(hptrain_run, decays_everything)},
};

/* The flags that began a run decide how its epochs end. A checkpoint without the key has filled
 * batches. */
#define LAST_BATCH_KEY "last_batch"
#define SHORT_BATCH "short"
#define FILLED_BATCH "filled"

const char *rules_release(run_rules rules) {
    return rules == RULES_0_1 ? "0.1.0" : "0.2.0";
}

static run_rules rules_of(const json_t *settings) {
    const char *release =
        json_string_value(checkpoint_setting_get(settings, SECTION_HPTRAIN, RULES_KEY));
    return release && strcmp(release, rules_release(RULES_0_1)) == 0 ? RULES_0_1 : RULES_CURRENT;
}

static bool has_old_value(const json_t *settings, const changed_default *which) {
    const char *value =
        json_string_value(checkpoint_setting_get(settings, SECTION_HPTRAIN, which->key));
    return !value || strcmp(value, which->new_value) != 0;
}

static bool has_short_batches(const json_t *settings) {
    return checkpoint_setting_get(settings, SECTION_HPTRAIN, LAST_BATCH_KEY) != NULL;
}

static void keep_old_value(hptrain_run *self, const changed_default *which, bool keeps) {
    *(bool *)((char *)self + which->is_old) = keeps;
}

void rules_take(hptrain_run *self, const json_t *settings) {
    self->rules = rules_of(settings);
    self->has_short_batches = has_short_batches(settings);
    for (const changed_default *each = CHANGED; each < CHANGED + COUNT_OF(CHANGED); each++)
        keep_old_value(self, each, has_old_value(settings, each));
}

json_t *rules_describe(const hptrain_run *self) {
    json_t *section = must(json_pack("{ss ss*}", RULES_KEY, rules_release(self->rules),
                                     LAST_BATCH_KEY, self->has_short_batches ? SHORT_BATCH : NULL));
    for (const changed_default *each = CHANGED; each < CHANGED + COUNT_OF(CHANGED); each++) {
        bool is_old = *(const bool *)((const char *)self + each->is_old);
        json_t *value = json_string(is_old ? each->old_value : each->new_value);
        must(json_object_set_new(section, each->key, value) == 0 ? section : NULL);
    }
    return section;
}

/* Something that a run keeps from its start, as the job's workers agree on it. */
typedef struct kept_fact {
    phrase name;
    phrase value; /* empty if the run has nothing to keep */
} kept_fact;

/* The facts of CHANGED come first. The schedule is as in "5/100": the warm-up and the horizon of a
 * run of 0.1.0. */
enum { LAST_BATCH = COUNT_OF(CHANGED), SCHEDULE, FACTS };

static phrase stored_text(const manifest *found, const char *section, const char *key) {
    return checkpoint_setting_text(checkpoint_setting_get(found->settings, section, key));
}

static void read_facts(const hptrain_settings *s, kept_fact facts[FACTS]) {
    const char *out = s->out;
    manifest found = {0};
    bool has_run = out && checkpoint_read_best(run_checkpoints_path(out).text, &found) &&
                   json_object_get(found.settings, SECTION_HPTRAIN);
    for (size_t i = 0; i < COUNT_OF(CHANGED); i++) {
        const changed_default *each = &CHANGED[i];
        facts[i].name =
            phrase_format("hptrain.%s from a checkpoint of an earlier release", each->key);
        if (has_run && has_old_value(found.settings, each))
            facts[i].value = phrase_format("%s", each->old_value);
    }
    /* A newcomer may find a checkpoint that the job began without, so the usual case is no fact. */
    facts[LAST_BATCH].name = phrase_format("hptrain." LAST_BATCH_KEY " from a checkpoint");
    if (has_run && has_short_batches(found.settings) != s->asks_for_short_batches)
        facts[LAST_BATCH].value =
            phrase_format("%s", s->asks_for_short_batches ? FILLED_BATCH : SHORT_BATCH);
    facts[SCHEDULE].name =
        phrase_format("the warm-up and horizon from a checkpoint of release 0.1.0");
    if (has_run && rules_of(found.settings) == RULES_0_1)
        facts[SCHEDULE].value =
            phrase_format("%s/%s", stored_text(&found, SECTION_FLAGS, "warmup").text,
                          stored_text(&found, SECTION_TRAINING, "schedule_steps").text);
    manifest_close(&found);
}

/* In a job that starts with all its workers, any that has a checkpoint tells the others. In one
 * that starts with fewer the first worker decides, and one whose checkpoint differs is refused. */
static void agree_on_facts(hp_ctx *c, kept_fact facts[FACTS]) {
    static const char NONE[] = "none (copy the checkpoint to every host)";
    for (int i = FACTS; i-- > 0;) /* the schedule first, as it names the release */
        if (*facts[i].value.text)
            hp_job_agree(c, facts[i].name.text, facts[i].value.text);
    if (!hp_job_is_newcomer(c))
        hp_comm_barrier(c, &(hp_comm_options){.size = sizeof(hp_comm_options), .label = "--out"});
    for (kept_fact *each = facts; each < facts + FACTS; each++) {
        if (!*each->value.text)
            each->value = phrase_format("%s", hp_job_agreed(c, each->name.text));
        hp_job_agree(c, each->name.text, *each->value.text ? each->value.text : NONE);
    }
}

/* `kept` is the checkpoint's value, or empty. Only --last-batch itself can contradict that. */
static void settle_last_batch(hp_ctx *c, hptrain_run *self, const char *kept) {
    const hptrain_settings *s = &self->settings;
    self->has_short_batches = strcmp(kept, SHORT_BATCH) == 0 ||
                              (s->asks_for_short_batches && strcmp(kept, FILLED_BATCH) != 0);
    const char *value = self->has_short_batches ? SHORT_BATCH : FILLED_BATCH;
    if (self->has_short_batches != s->asks_for_short_batches)
        self->inherited_last_batch = value;
    if (self->inherited_last_batch && s->is_last_batch_given)
        run_fail(c, HP_ERROR_STATE,
                 "the run in --out began with --last-batch %s; give that to resume it, or name a "
                 "new folder",
                 value);
    hp_job_agree(c, "--last-batch, which --steps makes filled", value);
}

hp_status rules_read(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    kept_fact facts[FACTS] = {0};
    read_facts(s, facts);
    agree_on_facts(c, facts);
    for (size_t i = 0; i < COUNT_OF(CHANGED); i++)
        keep_old_value(self, &CHANGED[i], strcmp(facts[i].value.text, CHANGED[i].old_value) == 0);
    settle_last_batch(c, self, facts[LAST_BATCH].value.text);
    char *warmup = facts[SCHEDULE].value.text;
    char *horizon = strchr(warmup, '/');
    if (!horizon)
        return hp_check(c);
    *horizon++ = '\0';
    self->rules = RULES_0_1;
    text_to_integer(horizon, &self->horizon);
    if (s->warmup < 0)
        text_to_integer(warmup, &s->warmup);
    return hp_check(c);
}
