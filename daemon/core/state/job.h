/* The core's data: its jobs, their workers, and the request that it is handling. Nothing here sends
 * a message or stores a record. */
#pragma once

#include "common/failure.h"
#include "common/text/text.h"
#include "common/wire/generation.h"
#include "daemon/core/state/catalog.h"
#include "daemon/core/state/config.h"
#include "daemon/core/state/update.h"

enum { EVENT_KINDS = HPD__EVENT__KIND__REFUSED + 1 };

/* The author of a record that no worker has defined. */
#define OPERATOR UINT32_MAX

/* What a worker's links have shown in this generation. */
typedef struct worker_links {
    uint32_t failed_link_tests; /* from this worker and to it */
    bool has_lost_echo;
    uint32_t connection; /* the number of its control connection, when hpd last looked */
    uint32_t reconnections;
    bool is_suspect; /* scratch space, while hpd decides whom to expel */
    bool is_barred;  /* from the active set for now, as a worker of its host was expelled */
} worker_links;

/* A rank slot of a job, and the worker that has it or last had it. */
typedef struct core_worker {
    Hpd__Worker info; /* owns its strings */
    Hpd__RankTiming timing;
    uint64_t token;
    peer_id peer;        /* its control connection, or its launcher's while the slot is reserved */
    uint32_t connection; /* the number of that connection, by the worker's count */

    /* The slot's launcher, and what that has promised for it: */
    peer_id launcher;         /* or 0 */
    double launcher_heard_at; /* or -INFINITY */
    bool may_restart;
    bool may_start_over;
    bool may_shrink;

    bool has_exited;            /* its process has, for certain */
    bool may_return;            /* it was lost only by its silence */
    bool is_ready;              /* it has a trainer, and so can be in the active set */
    bool holds_state;           /* the state of the job's last commit */
    uint32_t held_part;         /* which part of that state, as in a Vote */
    bool is_awaited;            /* a resync waits for its Rejoin */
    Hpd__Rejoin *rejoin_report; /* its Rejoin in the open resync, or NULL */

    double joined_at;
    double heard_at;
    double probed_at;
    Hpd__Vote *vote; /* its vote in the open round, or NULL */
    double voted_at;
    uint64_t link_request;   /* the id of its Link that awaits an answer, or 0 */
    Hpd__Progress *progress; /* its latest report on its collectives, or NULL */
    double reported_at;      /* when `progress` came */
    double stalled_at;       /* since when no data has come in a call that all have made, or 0 */
    worker_links links;
} core_worker;

/* The votes on the job's next commit. Each is kept by its worker. */
typedef struct vote_round {
    const core_worker *first; /* the first active voter, whom the others must match; or NULL */
    uint32_t votes;
    double opened_at;
    bool is_held; /* all have voted, but the job is paused */
} vote_round;

/* A wait that has outlasted the job's timeout. The job links anew, to see who does not come. */
typedef struct overdue_wait {
    /* The job's error if it cannot go on without the stuck workers; empty if no wait is overdue. */
    failure message;
    bool stands_still; /* the whole job waits, so no sound member is in the middle of its work */
} overdue_wait;

/* What hpd remembers of a job's links from one generation to the next. */
typedef struct link_history {
    overdue_wait overdue;
    double cut_since; /* when a member was first found to exchange no data; 0 after a commit */
    int returns;      /* how often the job has gone back from the broker to direct links */

    /* The newcomers of one host are kept out of the active set for a while. */
    phrase barred_host;
    double barred_until;
    int bars; /* how often a host has been barred */
} link_history;

/* The links between the members of a generation, and how far their setup has come. */
typedef struct job_links {
    Hpd__Route between_domains; /* the route between shared-memory domains */
    Hpd__Link__Stage stage;     /* the open stage, or else the last */
    uint32_t reports;           /* on the open stage */
    double opened_at;
    failure trouble;     /* the first that a member has reported in the open stage */
    Hpd__Linked *answer; /* the latest, for a worker that asks again */
    bool was_stopped;    /* hpd itself was stopped, so a lost Echo may be its own fault */

    /* After a fallback to the broker: */
    double direct_works_since; /* all members have reached each other since then; or 0 */
    bool can_return_to_direct; /* that has lasted long enough */
    link_history history;
} job_links;

/* How fast a job steps. */
typedef struct job_throughput {
    list samples; /* of Hpd__Sample */
    int halvings; /* a full sample has 2 to this power steps */
    double stepped_at;
    /* Exponentially weighted sums over the steps: */
    double steps;
    double targets;
    double seconds;
} job_throughput;

typedef struct core_job {
    Hpd__Job info; /* owns its strings, its mesh and its last commit */
    Hpd__GenerationId generation;
    core_worker *workers; /* by rank */
    double first_joined_at;
    vote_round round;
    job_links links;
    job_throughput throughput;
    list groups;          /* of Hpd__Group, by id */
    bool has_new_waits;   /* which the deadlock detector has yet to see */
    bool replicas_differ; /* and that is why the job fails */

    failure reconfiguration;     /* why the job needs a new generation; empty unless it does */
    failure cause;               /* why the current generation began */
    failure missing_state;       /* what the active set lacks before it can recover; or empty */
    double short_since;          /* when the job began to wait for workers */
    double awaits_holders_until; /* lost holders of its state have until then to return */
    double disconnected_at;      /* when a worker last lost its connection */
    bool may_be_running;         /* under an earlier hpd, whose state is lost */
    bool has_shrunk;             /* hpd, not a user, has set `info.min_workers` */
    double resync_ends_at;       /* 0 unless a resync is open */

    catalog meshes;
    catalog layouts;
    catalog facts;
    list events; /* of Hpd__Event, oldest first */
} core_job;

struct core {
    core_config config;
    core_limits limits;
    list jobs; /* oldest first */
    uint64_t last_job_id;
    double started_at;
    double ticked_at;
    uint64_t steps;
    uint64_t event_counts[EVENT_KINDS];

    /* The arguments of the core_handle_event that is running: */
    double now;
    update *out;
};

/* A request on its way through the core. Its handler either sends the answer, now or later, or
 * fills `why` and returns false to have it refused. */
typedef struct core_rpc {
    core *core;
    peer_id peer;
    const Hpd__Request *request;
    const principal *caller;
    core_job *job;       /* the sender's, or else set by a handler that changes a job */
    core_worker *worker; /* the sender, if the request needs a rank slot */
    failure why;
    bool is_dismissal; /* the worker is to exit normally */
    bool is_stopped;   /* the dismissal is from a job that was stopped */
} core_rpc;

/* ---- Workers ---- */

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name that it declares
#define FOR_EACH_WORKER(each, job)                                                             \
    for (core_worker *each = (job)->workers; (each) < (job)->workers + (job)->info.world_size; \
         (each)++)
// NOLINTEND(bugprone-macro-parentheses)

typedef bool worker_test(const core_worker *worker);

/* Whether the worker has joined, and has not gone. */
static inline bool worker_is_present(const core_worker *self) {
    return self->info.state == HPD__WORKER__STATE__JOINED;
}

/* Whether the generation has the worker, active or as a donor, even if it has gone since. */
static inline bool worker_is_member(const core_worker *self) {
    return self->info.role != HPD__WORKER__ROLE__STANDBY;
}

/* Whether the worker is in the active set, which trains. */
static inline bool worker_is_active(const core_worker *self) {
    return self->info.role == HPD__WORKER__ROLE__ACTIVE;
}

/* Whether the worker is a member that will make no more calls. */
static inline bool worker_has_gone(const core_worker *self) {
    return worker_is_member(self) && !worker_is_present(self);
}

/* Forgets what the worker has sent in this generation: its vote, progress and Link. */
void worker_forget_reports(core_worker *self);

/* ---- Jobs ---- */

/* The job with that id, or NULL. */
core_job *job_by_id(const core *self, uint64_t id);

/* The newest job that has had that name, or NULL. */
core_job *job_by_name(const core *self, const char *name);

/* Adds a forming job with vacant rank slots. */
core_job *job_add(core *self, uint64_t id, const char *name, uint32_t world_size);
void job_destroy(void *item);

/* Whether the job is forming or running. */
static inline bool job_is_live(const core_job *self) {
    return self->info.state == HPD__JOB__STATE__FORMING ||
           self->info.state == HPD__JOB__STATE__RUNNING;
}

/* Whether the job has a trainer that recovers from a lost worker and takes newcomers. */
static inline bool job_is_protected(const core_job *self) {
    return self->info.state == HPD__JOB__STATE__RUNNING &&
           self->info.phase == HPD__PHASE__PROTECTED;
}

/* Whether hpd has restarted, and waits for the job's workers to tell it where the job stood. */
static inline bool job_is_resyncing(const core_job *self) {
    return self->resync_ends_at > 0;
}

/* Whether a new generation has been asked for, and has yet to begin. */
static inline bool job_needs_reconfiguration(const core_job *self) {
    return *self->reconfiguration.text != '\0';
}

/* Whether the job has committed in this generation, whose active set therefore holds the state. */
static inline bool job_generation_has_committed(const core_job *self) {
    const Hpd__Decision *last = self->info.last_commit;
    return last && generation_equal(last->generation, &self->generation);
}

/* Whether the job is running in that generation. */
bool job_runs_in(const core_job *self, const Hpd__GenerationId *generation);

static inline uint32_t job_min_workers(const core_job *self) {
    return self->info.min_workers > 0 ? self->info.min_workers : self->info.world_size;
}

/* How many of the job's workers pass the test. */
uint32_t job_count(const core_job *self, worker_test *chosen);

/* The workers that pass the test, as in "rank 1" or "ranks 1, 3". */
phrase job_list_ranks(const core_job *self, worker_test *chosen);

/* Every worker's `info`, by rank, in an array from malloc. */
Hpd__Worker **job_list_members(const core_job *self);

/* Sets the steps done after a resume or a rollback, which leaves the last loss unknown. */
void job_jump_to_step(core_job *self, uint64_t steps_done);

/* Sets a string that an `info` owns to a printable copy of `text`. NULL only frees it. */
void job_set_text(char **field, const char *text);

/* Frees a message, and returns a copy of another to put in its place. Either may be NULL. */
void *job_replace_message(void *old, const void *replacement);
