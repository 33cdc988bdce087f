/* The core's state, and the life of a job from its creation to its end. */
#pragma once

#include "common/text/text.h"
#include "common/wire/generation.h"
#include "daemon/core/catalog.h"
#include "daemon/core/core.h"
#include "daemon/core/linking.h"

enum { MAX_MESHES = 64, EVENT_KINDS = HPD__EVENT__KIND__REFUSED + 1 };

/* In place of a rank: as the author of a record, and in an event. */
#define OPERATOR UINT32_MAX
enum { NO_RANK = -1 };

typedef struct worker {
    Hpd__Worker info; /* owns its strings */
    Hpd__RankTiming timing;
    uint64_t token;
    peer_id peer;        /* its control connection, or its launcher's while it is reserved */
    uint32_t connection; /* the number of that, by the worker's count */
    peer_id launcher;    /* that looks after its rank, or 0 */
    double attended_at;  /* when a launcher last spoke of it, or -INFINITY */
    bool may_restart;    /* these three as that has said */
    bool may_start_over;
    bool may_shrink;
    bool has_exited; /* its process, for certain */
    bool may_return; /* it was lost by its silence */

    bool is_ready;      /* to be in a crew */
    bool holds_state;   /* that of the job's last commit */
    uint32_t held_part; /* which of that, as in a Vote */
    bool is_awaited;    /* in a roll call */
    Hpd__Rejoin *news;  /* what it has reported in that, or NULL */

    double joined_at;
    double heard_at;
    double probed_at;
    Hpd__Vote *vote; /* that awaits its verdict, or NULL */
    double voted_at;
    uint64_t link_request;   /* the id of a report that awaits its answer, or 0 */
    Hpd__Progress *progress; /* its latest, or NULL */
    double reported_at;
    double stalled_at; /* since when no data has come in a call that all have made, or 0 */
    worker_links links;
} worker;

typedef struct ballot {
    const worker *first; /* of the crew to vote, whom the others must match; or NULL */
    uint32_t votes;
    double opened_at;
    bool is_held; /* all have voted, but the job is paused */
} ballot;

typedef struct pace {
    list samples;
    int halvings; /* a full sample has 2 to this power steps */
    double stepped_at;
    /* Sums in which earlier steps count less and less: */
    double steps;
    double targets;
    double seconds;
} pace;

typedef struct job {
    Hpd__Job info; /* owns its strings, its mesh and its last commit */
    Hpd__GenerationId generation;
    worker *workers; /* by rank */
    double first_joined_at;
    ballot ballot;
    linking links;
    pace pace;
    list groups; /* by id */
    bool has_news_of_waits;
    bool is_disputed; /* it fails because its replicas differ */

    failure upheaval;       /* why it needs a new generation; empty unless it does */
    failure lack;           /* what its crew waits for before it can settle; or empty */
    failure cause;          /* why it has this one */
    double short_since;     /* of workers */
    double gathers_until;   /* it waits so long for lost holders of its state to return */
    double disconnected_at; /* when a worker last lost its connection */
    bool may_be_running;    /* under an earlier hpd, whose state is lost */
    bool has_shrunk;        /* its `min_workers` is hpd's, and no user's */
    double roll_call_ends;  /* 0 unless one is open */

    catalog meshes;
    catalog layouts;
    catalog facts;
    list events; /* oldest first */
} job;

struct core {
    core_config config;
    core_limits limits;
    list jobs; /* oldest first */
    uint64_t last_job_id;
    double started_at;
    double ticked_at;
    uint64_t steps;
    uint64_t event_counts[EVENT_KINDS];

    /* For the length of a step: */
    double now;
    update *out;
};

/* A request on its way through the core. `worker` is set if it came from a seat, and `job` also by
 * any other handler that changes one. */
typedef struct call {
    core *core;
    peer_id peer;
    const Hpd__Request *request;
    const principal *caller;
    job *job;
    worker *worker;
    failure why; /* filled by a handler that returns false */
    bool is_dismissal;
    bool is_stopped; /* the job from which it dismisses */
} call;

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name that it declares
#define FOR_EACH_WORKER(each, owner)                                                            \
    for (worker *each = (owner)->workers; (each) < (owner)->workers + (owner)->info.world_size; \
         (each)++)
// NOLINTEND(bugprone-macro-parentheses)

typedef bool worker_test(const worker *candidate);

static inline bool worker_is_present(const worker *self) {
    return self->info.state == HPD__WORKER__STATE__JOINED;
}

/* In the generation, even if it has gone since. */
static inline bool worker_is_member(const worker *self) {
    return self->info.role != HPD__WORKER__ROLE__STANDBY;
}

static inline bool worker_is_in_crew(const worker *self) {
    return self->info.role == HPD__WORKER__ROLE__ACTIVE;
}

/* A member that will make no more calls. */
static inline bool worker_has_gone(const worker *self) {
    return worker_is_member(self) && !worker_is_present(self);
}

/* Forgets what it has said in its generation. */
void worker_clear_business(worker *self);

/* Both give NULL if there is none. A name means the newest job that had it. */
job *job_by_id(const core *self, uint64_t id);
job *job_by_name(const core *self, const char *name);

/* Adds a forming job with vacant ranks, and tells nobody. */
job *job_add(core *self, uint64_t id, const char *name, uint32_t world_size);
void job_destroy(void *item);

/* The live job of that name, which is created if there is none; NULL with the call's `why`. `id` is
 * the one that the caller knows it by, or 0. */
job *job_open(call *from, const char *name, uint64_t id, uint32_t world_size);

bool job_is_live(const job *self);

static inline bool job_is_protected(const job *self) {
    return self->info.state == HPD__JOB__STATE__RUNNING &&
           self->info.phase == HPD__PHASE__PROTECTED;
}

/* Whether its generation has committed anything, and so has a crew that holds the state. */
static inline bool job_is_settled(const job *self) {
    return self->info.last_commit &&
           generation_equal(self->info.last_commit->generation, &self->generation);
}

static inline uint32_t job_min_workers(const job *self) {
    return self->info.min_workers > 0 ? self->info.min_workers : self->info.world_size;
}

uint32_t job_count(const job *self, worker_test *chosen);

/* Every worker's `info`, by rank, in an array from malloc. */
Hpd__Worker **job_list_members(const job *self);

/* As in "rank 1" or "ranks 1, 3". */
phrase job_list_ranks(const job *self, worker_test *chosen);

void job_finish(core *self, job *finished);

/* Ends a live job and tells its workers why. The first cause stands. */
void job_fail(core *self, job *failed, const char *format, ...) PRINTF_LIKE(3, 4);

/* Fills the call's `why` with how a job has ended, and yields false. */
bool job_refuse_as_ended(call *from, const job *ended);

/* Sets a string that an `info` owns to a printable copy of `text`. NULL only frees it. */
void job_set_text(char **field, const char *text);

/* Frees a message, and gives a copy of another to put in its place. Either may be NULL. */
void *job_replace_message(void *old, const void *replacement);

/* As by a resume or a rollback, after which the loss is not known. */
void job_jump_to_step(job *self, uint64_t steps_done);
