/* The launcher's side of its exchange with hpd: reports how the local workers fare, and starts or
 * kills them as the replies call for. */
#pragma once

#include "hpctl/run/launch.h"

typedef struct job_monitor {
    launch *launch;
    uint64_t first_current_id; /* answers to earlier requests are out of date */
    double reports_at;
    double unknown_since; /* since when hpd has not known the job, or 0 */
    bool is_finished;     /* the job has finished, and was not cancelled */
    failure failure;      /* why the job has failed, or empty */
} job_monitor;

/* Sends the report, if it is due. */
void job_monitor_report(job_monitor *self);

/* Has hpd stop the job if it is hptrain's, has not begun to train and has no other launcher. Its
 * workers cannot ask for that yet, and their deaths would count as a failure. */
void job_monitor_cancel_start(const job_monitor *self);

/* Takes hpd's answers that have arrived, and acts on them. */
void job_monitor_listen(job_monitor *self);

/* Takes note of the workers that have ended. */
void job_monitor_reap(job_monitor *self);

int64_t job_monitor_count_running(const job_monitor *self);
bool job_monitor_awaits_outcome(const job_monitor *self);

/* Whether a worker has been killed, and a word from hpd could have it started again. */
bool job_monitor_awaits_restart(const job_monitor *self);

/* Decides without hpd the outcomes that are still open. */
void job_monitor_close(job_monitor *self);

/* Whether a worker runs on that can have no more part: it has not left a finished job, as it is
 * frozen, say, or hpd has expelled it. */
bool job_monitor_has_leftovers(const job_monitor *self);
void job_monitor_kill_leftovers(const job_monitor *self);
