/* hpd's state machine. An event and a time go in; messages and writes come out. It does no I/O
 * and reads no clock, so a test can drive it through any schedule.
 *
 * The files beside this one handle requests. They build on four folders, each of which uses only
 * those before it: state/, generation/, recovery/ and commit/. */
#pragma once

#include "common/failure.h"
#include "daemon/core/state/config.h"
#include "daemon/core/state/update.h"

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

/* A core without jobs, and with DEFAULT_LIMITS. */
core *core_create(const core_config *config, double now);
void core_destroy(core *self);

/* Replaces the limits. A job that is already past a new one goes on. */
void core_set_limits(core *self, const core_limits *limits);

/* Tells the core that the wall clock has been set. The durations of failures do not change. */
void core_set_unix_origin(core *self, double unix_origin);

core_load core_measure_load(const core *self, const principal *caller);

/* Takes back one stored record, before the first step. A job's own record comes first. */
bool core_restore(core *self, uint64_t job_id, const Hpd__Record *record, failure *why);

/* Handles one event, and appends to `out` what must follow from it. */
void core_handle_event(core *self, const core_event *event, double now, update *out);

/* The answer to a Query, for wire_free. */
Hpd__Report *core_report(core *self, const principal *caller, const Hpd__Query *query, double now);

/* Whether the worker in `rank_slot` belongs to its job in `generation`, and so may take part in a
 * collective on the broker route. If so, `members` gets the communicator's ranks. */
bool core_admit(const core *self, const principal *caller, const Hpd__RankSlot *rank_slot,
                const Hpd__GenerationId *generation, uint64_t communicator_id,
                communicator_members *members, failure *why);

/* Whether the job is running, and in that generation. */
bool core_is_current(const core *self, uint64_t job_id, const Hpd__GenerationId *generation);
