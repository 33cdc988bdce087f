/* The core's state, and the life of a job from its creation to its end. */
#pragma once

#include "common/text.h"
#include "daemon/core/catalog.h"
#include "daemon/core/core.h"

enum { MAX_LIVE_JOBS = 1024, MAX_ENDED_JOBS = 100, MAX_MESHES = 64 };

/* In place of a rank, as the author of a record. */
#define OPERATOR UINT32_MAX

typedef struct worker {
    Hpd__Worker info; /* owns its strings */
    peer_id peer;     /* its control connection, or its launcher's while it is reserved */
    peer_id launcher; /* that reserved its rank, or 0 */
    uint64_t token;
    double joined_at;
    double heard_at;
    double probed_at;
    uint64_t vote_request; /* the id of its latest vote */
    bool voting;           /* that vote awaits its verdict */
    double voted_at;
    uint64_t link_request;   /* the id of a report that awaits its answer, or 0 */
    Hpd__Progress *progress; /* its latest, or NULL */
    double reported_at;
} worker;

/* The vote that is open, or else the last one. */
typedef struct ballot {
    Hpd__Vote *first; /* which the others must match */
    uint32_t first_rank;
    uint32_t votes;
    double opened_at;
    uint64_t peak_rss;
    Hpd__Verdict verdict; /* the latest, for a worker that asks again */
} ballot;

typedef struct linking {
    Hpd__Route asked;
    Hpd__Route between_islands;
    Hpd__Link__Stage stage; /* that is open, or else the last */
    uint32_t reports;
    double opened_at;
    failure trouble;
} linking;

typedef struct job {
    Hpd__Job info; /* owns its strings */
    Hpd__GenerationId generation;
    worker *workers; /* by rank */
    double timeout;  /* 0 until a worker has joined */
    double first_joined_at;
    ballot ballot;
    linking links;
    list groups; /* by id */
    bool has_news_of_waits;
    catalog meshes;
    catalog layouts;
    catalog facts;
} job;

struct core {
    core_config config;
    list jobs; /* oldest first */
    uint64_t last_job_id;
    double started_at;
    double ticked_at;
    /* For the length of a step: */
    double now;
    update *out;
};

/* A request on its way through the core. `job` and `worker` are set if it came from a seat. */
typedef struct call {
    core *core;
    peer_id peer;
    const Hpd__Request *request;
    job *job;
    worker *worker;
    failure why; /* filled by a handler that returns false */
} call;

/* Both give NULL if there is none. A name means the newest job that had it. */
job *job_by_id(const core *self, uint64_t id);
job *job_by_name(const core *self, const char *name);

/* Adds a forming job with vacant ranks, and tells nobody. */
job *job_add(core *self, uint64_t id, const char *name, uint32_t world_size);
void job_destroy(void *item);

/* The live job of that name, which is created if there is none; NULL with the call's `why`. */
job *job_open(call *from, const char *name, uint32_t world_size);

bool job_is_live(const job *self);
uint32_t job_count_workers(const job *self, Hpd__Worker__State state);

/* Every worker's `info`, by rank, in an array from malloc. */
Hpd__Worker **job_list_members(const job *self);

/* Fences off a worker that acts in any generation but the job's current one. */
bool job_check_generation(const job *self, uint32_t rank, const Hpd__GenerationId *claimed,
                          failure *why);

/* As in "rank 1" or "ranks 1, 3": those for which `chosen` holds. */
phrase job_list_ranks(const job *self, bool (*chosen)(const worker *));

void job_finish(core *self, job *finished);

/* Ends a live job and tells its workers why. The first cause stands. */
void job_fail(core *self, job *failed, const char *format, ...) PRINTF_LIKE(3, 4);

/* Marks a worker as gone, and completes "rank 1 ..." with `fate`. A loss fails its job. */
void job_remove_worker(core *self, job *owner, worker *gone, Hpd__Worker__State state,
                       const char *fate);

/* Sets a string that an `info` owns to a printable copy of `text`. NULL only frees it. */
void job_set_text(char **field, const char *text);
