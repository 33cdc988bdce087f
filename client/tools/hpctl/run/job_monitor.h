/* Tells hpd how a launch's workers fare, and starts or kills them as its answers call for. */
#pragma once

#include "hpctl/run/launch.h"

typedef struct roster {
    launch *launch;
    uint64_t first_current_id; /* answers to earlier requests know less than we do */
    double attends_at;
    double unknown_since; /* hpd has not known the job, or 0 */
    bool is_finished;     /* the job, unless it was cancelled: those workers get the grace */
    failure failure;      /* the job's, or empty */
} roster;

/* Sends the report, if it is due. */
void roster_attend(roster *self);

/* Has hpd stop the job if it is hptrain's, has not begun to train and has no other launcher. Its
 * workers cannot ask for that yet, and their deaths would count as a failure. */
void roster_cancel_start(const roster *self);

/* Takes hpd's answers that have arrived, and acts on them. */
void roster_listen(roster *self);

/* Takes note of the workers that have ended. */
void roster_reap(roster *self);

int64_t roster_count_running(const roster *self);
bool roster_awaits_verdict(const roster *self);

/* Whether a worker has been killed, and a word from hpd could have it started again. */
bool roster_awaits_restart(const roster *self);

/* Judges without hpd what still awaits its verdict. */
void roster_close(roster *self);

/* Whether a worker runs on that can have no more part: it has not left a finished job, as it is
 * frozen, say, or hpd has expelled it. */
bool roster_has_leftovers(const roster *self);
void roster_kill_leftovers(const roster *self);
