/* hpd's state machine. An event and a time go in; messages and writes come out. It does no I/O
 * and reads no clock, so a test can drive it through any schedule. */
#pragma once

#include "common/failure.h"
#include "daemon/core/state/config.h"
#include "daemon/core/state/update.h"

typedef struct core core;

typedef struct core_config {
    uint64_t epoch;
    uint32_t pid;
    double lease;       /* seconds of silence that end a worker */
    double unix_origin; /* the Unix time when `now` is 0 */
    /* The time of its start, and so above any earlier hpd's even if the state is lost. New jobs get
     * ids above it, so a client of that one cannot name a job of this one. */
    uint64_t identity;
    Hpd__Route route; /* for every job, unless it is AUTO */
    bool trusts_network;
    /* Only a closed connection ends a worker. For one that is silent, the others wait until the
     * timeout of their call. */
    bool tolerates_silence;
} core_config;

/* Who has sent a request. */
typedef struct principal {
    const char *name;
    bool is_admin; /* may read every job, and give it orders */
} principal;

typedef enum core_event_kind {
    CORE_REQUEST,   /* `peer` sent `request`, as `caller` */
    CORE_PEER_LOST, /* the connection to `peer` is gone */
    CORE_FAULT,     /* the broker cannot go on with `job`, for `reason` */
    CORE_TICK       /* due several times a second */
} core_event_kind;

typedef struct core_event {
    core_event_kind kind;
    peer_id peer;
    const Hpd__Request *request;
    const principal *caller;
    uint64_t job;
    const char *reason;
} core_event;

/* The ranks in a communicator, by member. It must not be copied. */
typedef struct communicator_members {
    uint32_t count;
    const uint32_t *ranks;
    uint32_t pair[2];
} communicator_members;

/* It begins with DEFAULT_LIMITS. */
core *core_create(const core_config *config, double now);
void core_destroy(core *self);

/* A job that is already past a new limit goes on. */
void core_set_limits(core *self, const core_limits *limits);

/* Call it when the wall clock has been set. How long a failure has lasted does not change. */
void core_set_unix_origin(core *self, double unix_origin);

/* The live jobs and their world sizes: all, and the caller's. */
typedef struct core_load {
    int64_t jobs;
    int64_t workers;
    int64_t own_jobs;
    int64_t own_workers;
} core_load;

core_load core_measure_load(const core *self, const principal *caller);

/* Takes back one stored record, before the first step. A job's own record comes first. */
bool core_restore(core *self, uint64_t job_id, const Hpd__Record *record, failure *why);

/* Appends to `out` what must follow from the event. */
void core_step(core *self, const core_event *event, double now, update *out);

/* What a Query would be answered with, for wire_free. */
Hpd__Report *core_report(core *self, const principal *caller, const Hpd__Query *query, double now);

/* Whether `seat` is a member of its job in `generation`, and so may take part in a collective, and
 * who is in `communicator_id`. */
bool core_admit(const core *self, const principal *caller, const Hpd__RankSlot *slot,
                const Hpd__GenerationId *generation, uint64_t communicator_id,
                communicator_members *members, failure *why);

/* Whether the job runs, and in that generation. */
bool core_is_current(const core *self, uint64_t job_id, const Hpd__GenerationId *generation);
