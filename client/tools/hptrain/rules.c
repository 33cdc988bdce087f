/* Reads a run's rules from its checkpoints, and passes them to the job's other workers. */
#include "hptrain/rules.h"

#include <string.h>

#include "hptrain/out.h"

/* Checkpoints of 0.1.0 lack this setting. */
#define RULES_SETTING "hptrain's rules"

static const char *const RELEASES[] = {[RULES_CURRENT] = "0.2.0", [RULES_0_1] = "0.1.0"};

run_rules rules_of(const manifest *found) {
    const char *release = manifest_setting(found, RULES_SETTING);
    return !*release || strcmp(release, RELEASES[RULES_0_1]) == 0 ? RULES_0_1 : RULES_CURRENT;
}

/* As in "5/100": the warm-up and the horizon of a run of 0.1.0. It is empty for any other run. */
static phrase read_old_schedule(const char *out) {
    manifest found;
    phrase schedule = {""};
    if (checkpoint_read_best(out_checkpoints_path(out).text, &found) &&
        rules_of(&found) == RULES_0_1)
        schedule = phrase_format("%s/%s", manifest_setting(&found, "--warmup"),
                                 manifest_setting(&found, HP_HORIZON_SETTING));
    manifest_close(&found);
    return schedule;
}

/* In a job that starts with all its workers, any that has a checkpoint tells the others. In one
 * that starts with fewer the first worker decides, and one whose checkpoint differs is refused. */
static phrase share(hp_ctx *c, phrase schedule) {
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

hp_status rules_read(hp_ctx *c, run *self) {
    settings *s = &self->settings;
    phrase schedule = share(c, s->out ? read_old_schedule(s->out) : (phrase){""});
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

hp_status rules_require(hp_ctx *c, const run *self) {
    return hp_checkpoints_require(c, self->checkpoints, RULES_SETTING, RELEASES[self->rules]);
}
