/* The core's settings and limits, and the other plain types that it shares with its shell. */
#pragma once

#include "common/wire/wire.h"

typedef struct core core;

typedef struct core_config {
    uint64_t epoch;
    uint32_t pid;
    double lease;       /* seconds of silence that end a worker */
    double unix_origin; /* the Unix time when `now` is 0 */
    /* The time of this hpd's start, and so above any earlier one's even if the state is lost. New
     * jobs get ids above it, so a client of an earlier hpd cannot name a job of this one. */
    uint64_t identity;
    Hpd__Route route; /* forced on every job, unless it is AUTO */
    bool trusts_network;
    /* Only a closed connection ends a worker. For one that is silent, the others wait until the
     * timeout of their call. */
    bool tolerates_silence;
} core_config;

/* How much hpd takes on and keeps. Each field has the name of its setting. */
typedef struct core_limits {
    int64_t max_jobs; /* live jobs */
    int64_t max_jobs_per_user;
    int64_t max_workers; /* the world sizes of all live jobs, added up */
    int64_t max_workers_per_user;
    int64_t max_world_size;
    int64_t max_layouts; /* in one job */
    int64_t keep_jobs;   /* ended jobs */
    int64_t keep_events; /* of one job */
    double keep_days;    /* for ended jobs and for events */
} core_limits;

static const core_limits DEFAULT_LIMITS = {.max_jobs = 1024,
                                           .max_jobs_per_user = 256,
                                           .max_workers = 16384,
                                           .max_workers_per_user = 8192,
                                           .max_world_size = WIRE_MAX_WORLD_SIZE,
                                           .max_layouts = 100000,
                                           .keep_jobs = 100,
                                           .keep_events = 1000,
                                           .keep_days = 30};

/* What counts against the limits: live jobs and their world sizes, of all users and of one. */
typedef struct core_load {
    int64_t jobs;
    int64_t workers;
    int64_t own_jobs;
    int64_t own_workers;
} core_load;

/* The authenticated sender of a request. */
typedef struct principal {
    const char *name;
    bool is_admin; /* may read every job, and give it orders */
} principal;

/* The ranks of a communicator, by member. `ranks` may point to `pair`, so it must not be copied. */
typedef struct communicator_members {
    uint32_t count;
    const uint32_t *ranks;
    uint32_t pair[2];
} communicator_members;
