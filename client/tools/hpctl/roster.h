/* Tells hpd how a launch's workers fare, and learns from its answers what an end means: whether the
 * job goes on, and so whether to start the worker again. */
#pragma once

#include "hpctl/launch.h"

typedef struct roster {
    launch *launch;
    uint64_t first_current_id; /* answers to earlier requests know less than we do */
    double attends_at;
    bool is_finished; /* the job */
    failure failure;  /* the job's, or empty */

    /* Of the workers that have ended: */
    int64_t successes;
    int64_t losses; /* that the job has outlived */
    int64_t failures;
    int64_t usage_failures; /* among those */
} roster;

/* Sends the report, if it is due. */
void roster_attend(roster *self);

/* Takes hpd's answers that have arrived, and acts on them. */
void roster_listen(roster *self);

/* Takes note of the workers that have ended. */
void roster_reap(roster *self);

int64_t roster_count_running(const roster *self);
bool roster_awaits_verdict(const roster *self);

/* Judges without hpd what still awaits its verdict. */
void roster_close(roster *self);

/* Kills the workers of a finished job that have not left it, such as one that is frozen. */
void roster_kill_leftovers(const roster *self);
