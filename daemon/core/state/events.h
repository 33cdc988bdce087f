/* A job's event log, which `hpctl events` shows: what has happened, and what it has cost. */
#pragma once

#include "daemon/core/state/job.h"

/* The rank of an event that is about no single worker. */
enum { NO_RANK = -1 };

typedef struct event_details {
    Hpd__Event__Kind kind;
    int32_t rank;
    bool holds_job_up; /* such an event gets its cost from events_record_costs */
    double age;        /* seconds since it happened */
} event_details;

static inline event_details event_of_job(Hpd__Event__Kind kind) {
    return (event_details){.kind = kind, .rank = NO_RANK};
}

static inline event_details event_of_worker(Hpd__Event__Kind kind, const core_worker *worker) {
    return (event_details){.kind = kind, .rank = (int32_t)worker->info.rank};
}

/* Stores an event, and writes it to hpd's log. */
void events_add(core *self, core_job *job, event_details details, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* Gives their cost to the events that have held the job up, now that it goes on after
 * `steps_done`. Returns the longest of their times. */
double events_record_costs(core *self, core_job *job, uint64_t steps_done);

/* Moves the beginnings of the events that have no cost yet along with the wall clock. */
void events_shift_clock(core_job *job, double seconds);

/* The Unix time before which no event or ended job is kept. */
double events_horizon(const core *self);

/* Forgets the job's events that are too old or too many. */
void events_prune(core *self, core_job *job);
