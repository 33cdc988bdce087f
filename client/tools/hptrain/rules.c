/* Reads a run's rules from its checkpoints, and passes them to the job's other workers. */
#include "hptrain/rules.h"

#include <string.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_settings.h"

const char *rules_release(run_rules rules) {
    return rules == RULES_0_1 ? "0.1.0" : "0.2.0";
}

run_rules rules_of(const json_t *settings) {
    const char *release =
        json_string_value(checkpoint_setting_get(settings, SECTION_HPTRAIN, RULES_KEY));
    return release && strcmp(release, rules_release(RULES_0_1)) == 0 ? RULES_0_1 : RULES_CURRENT;
}

static phrase stored_text(const manifest *found, const char *section, const char *key) {
    return checkpoint_setting_text(checkpoint_setting_get(found->settings, section, key));
}

/* As in "5/100": the warm-up and the horizon of a run of 0.1.0. It is empty for any other run. */
static phrase read_old_schedule(const char *out) {
    manifest found;
    phrase schedule = {""};
    if (checkpoint_read_best(run_checkpoints_path(out).text, &found) &&
        rules_of(found.settings) == RULES_0_1)
        schedule = phrase_format("%s/%s", stored_text(&found, SECTION_FLAGS, "warmup").text,
                                 stored_text(&found, SECTION_TRAINING, "schedule_steps").text);
    manifest_close(&found);
    return schedule;
}

/* In a job that starts with all its workers, any that has a checkpoint tells the others. In one
 * that starts with fewer the first worker decides, and one whose checkpoint differs is refused. */
static phrase agree_on_schedule(hp_ctx *c, phrase schedule) {
    static const char FACT[] = "the warm-up and horizon from a checkpoint of release 0.1.0";
    static const char NONE[] = "none (copy the checkpoint to every host)";
    if (*schedule.text)
        hp_job_agree(c, FACT, schedule.text);
    if (!hp_job_is_newcomer(c))
        hp_comm_barrier(c, &(hp_comm_options){.size = sizeof(hp_comm_options), .label = "--out"});
    if (!*schedule.text)
        schedule = phrase_format("%s", hp_job_agreed(c, FACT));
    hp_job_agree(c, FACT, *schedule.text ? schedule.text : NONE);
    return schedule;
}

hp_status rules_read(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    phrase schedule = agree_on_schedule(c, s->out ? read_old_schedule(s->out) : (phrase){""});
    char *horizon = strchr(schedule.text, '/');
    if (!horizon)
        return hp_check(c);
    *horizon++ = '\0';
    self->rules = RULES_0_1;
    text_to_integer(horizon, &self->horizon);
    if (s->warmup < 0)
        text_to_integer(schedule.text, &s->warmup);
    return hp_check(c);
}
