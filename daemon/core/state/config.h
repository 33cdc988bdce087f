/* How much hpd takes on and keeps. Each has the name of its setting. */
#pragma once

#include <stdint.h>

typedef struct core_limits {
    int64_t max_jobs; /* live ones */
    int64_t max_jobs_per_user;
    int64_t max_workers; /* the world sizes of all live jobs, added up */
    int64_t max_workers_per_user;
    int64_t max_world_size;
    int64_t max_layouts; /* in a job */
    int64_t keep_jobs;   /* that have ended */
    int64_t keep_events; /* of a job */
    double keep_days;    /* for both */
} core_limits;

extern const core_limits DEFAULT_LIMITS;
