/* The job that a context has joined. A job of one without a daemon has no connections, and every
 * call here then does what is left to do locally. */
#pragma once

#include "comm/collectives/communicator.h"
#include "comm/context.h"
#include "comm/control/settings.h"
#include "comm/job/links.h"
#include "runtime/context.h"

/* A thread that makes collective calls of its own, and so has to end before the worker leaves. */
typedef struct background_thread {
    struct background_thread *next;
    pthread_t thread;
} background_thread;

typedef struct job {
    object base;
    job_settings settings;
    int64_t rank;
    int64_t world_size;
    int64_t trainers;           /* made so far */
    int64_t checkpoint_folders; /* opened so far */
    background_thread *background_threads;
    unsigned fork_depth; /* of the process that has joined */
    bool has_rank_slot;
    bool has_left;
    void *zmq;
    control *control;
    membership member;
    struct hp_group *groups;
    struct recovery_handler *recovery_handler; /* or NULL */
    bool needs_boundary; /* the last commit decision asks for a vote before the next step */
    bool is_stopped;     /* the last commit decision says that there is no further step */
    /* The worker's program is on its way to the operation in which the others wait, and they have
     * made the collective calls in between without it. So its own do nothing. */
    bool skips_collectives;

    /* The fields below belong to the current generation. A worker outside the active set is alone
     * in a set of its own. */
    int64_t reconfigurations; /* since it joined */
    Hpd__Worker__Role role;
    uint32_t *active_ranks; /* by place, rising */
    int64_t size;           /* of the active set */
    int64_t place;          /* this worker's index in `active_ranks` */
    links links;
    communicator_set *communicators;
    struct hp_group *world;
} job;

/* Whether this process is a forked child, which has none of the job's threads and connections. */
bool job_is_inherited(const job *self);

/* The context's job; NULL after an error, and if it has not joined one or has left it. */
job *job_of(hp_ctx *c);

/* Calls hpd, which there must be. The answer is for wire_free; NULL after an error. */
Hpd__Reply *job_call(hp_ctx *c, Hpd__Request *request, Hpd__Reply__BodyCase expected);

/* Sends hpd a request that is answered with Done. Without a daemon it does nothing. */
bool job_tell(hp_ctx *c, Hpd__Request *request);

/* Sets the context's error to one that has come from the job, and returns false. */
bool job_report(hp_ctx *c, const char *message);

/* Whether the worker has joined a job, but is not in the active set. */
static inline bool job_is_outside(const hp_ctx *c) {
    return c->comm->job && c->comm->job->role != HPD__WORKER__ROLE__ACTIVE;
}

/* 0 until the first reconfiguration, and then higher for each one. */
static inline uint64_t job_attempt(const hp_ctx *c) {
    const job *self = c->comm->job;
    return self && self->reconfigurations > 0 && !self->has_left
               ? self->member.generation->id->counter
               : 0;
}

/* Whether the worker's generation is over, though its part in the job is not. */
bool job_is_interrupted(const hp_ctx *c);

/* Whether the context's error comes from the end of a generation, so that recovery may follow. If
 * the job has ended since the interruption, the reason for that takes the place of the error. */
bool job_may_recover(hp_ctx *c);

/* Returns once hpd has heard from the worker again, and gives whether its generation lasts. */
bool job_confirm(const job *self);

/* The host of the active worker at a place. */
const char *job_host_of(const job *self, int64_t place);

/* Whether the active worker at a place runs on this worker's host. */
bool job_shares_host(const job *self, int64_t place);

/* Whether the active worker at a place runs under this worker's cgroup memory limit. */
bool job_shares_cgroup(const job *self, int64_t place);

/* Whether the job and the generation go on, without waiting. If not, that is an error. */
bool job_check(hp_ctx *c);

/* Fails the job with the context's error, if it has one, unless the generation is over. A worker
 * whose GPU is lost withdraws instead, and the job goes on as after its death. */
void job_spread_error(const hp_ctx *c, const job *self);

/* Waits until none of this worker's calls uses its buffers. If the context has an error, that fails
 * the job first, which ends them. Returns ctx_ok. */
bool job_drain_collectives(hp_ctx *c);

/* Starts a background thread, which is joined at the latest when the generation ends. */
bool job_start_thread(hp_ctx *c, background_thread *self, const char *name, void *(*run)(void *),
                      void *argument);

/* Waits for the thread, unless that has been done. If the context has an error, that fails the job
 * first, which ends the thread's calls. */
void job_join_thread(hp_ctx *c, job *owner, background_thread *self);
