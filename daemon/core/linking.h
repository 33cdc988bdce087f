/* What hpd knows of the links between a job's workers, and of those who hold the job up. */
#pragma once

#include "common/failure.h"
#include "proto/hpd.pb-c.h"

/* Of a job. */
typedef struct linking {
    Hpd__Route between_islands;
    Hpd__Link__Stage stage; /* that is open, or else the last */
    uint32_t reports;
    double opened_at;
    failure trouble;
    Hpd__Linked *answer; /* the latest, for a worker that asks again */
} linking;

/* Of one worker. */
typedef struct worker_links {
    bool is_barred; /* from the crew for now, as its host has had a worker put out */
} worker_links;

struct job;

/* Whether the job has fallen back to the broker, and a new generation would have direct links. */
bool linking_should_renew(const struct job *linked);
