/* A retryable operation is a call that every worker makes and that can be made again, such as a
 * step or a save. While the job has a recovery handler, the operation is committed for all workers
 * or for none: after the loss of a worker the handler recovers and tries it again. */
#pragma once

#include "comm/job/job.h"

typedef struct retryable {
    /* Tells this kind of operation from the others, in the replay log and in hpd's messages, as in
     * "an evaluation". */
    const char *name;
    bool (*attempt)(hp_ctx *c, void *user); /* returns ctx_ok */
    void *user;

    /* What the attempt fills, or NULL. It is recorded for workers that come to the call later. */
    void *result;
    size_t result_size;
    /* Fills the result of an operation of which the job, after so many steps, has no record. */
    void (*blank_result)(void *result, int64_t steps_done);

    bool is_step;  /* it advances the state, and votes for itself */
    bool ends_run; /* no worker may leave it out, and it votes for itself */
    /* A stop may interrupt it, as it may a step, and the job may leave it out. */
    bool only_measures;
    bool saves_state; /* the replicas are compared first */
} retryable;

/* The job's way up to whatever recovers it: see train/recovery/retry.h. */
typedef struct recovery_handler {
    bool (*run)(hp_ctx *c, struct recovery_handler *self, const retryable *operation);
    /* Called as the worker leaves its job. */
    void (*before_leaving)(hp_ctx *c, struct recovery_handler *self);
    bool is_busy; /* in `run`; an operation inside another is a part of that one */
} recovery_handler;

/* Runs the operation through the job's recovery handler, or just once if there is none. A newcomer
 * makes no attempt at what its job has done without it. Returns ctx_ok. */
static inline bool retryable_run(hp_ctx *c, const retryable *self) {
    recovery_handler *handler = c->comm->job ? c->comm->job->recovery_handler : NULL;
    if (!ctx_ok(c) || (!handler && job_is_outside(c)))
        return ctx_ok(c);
    if (handler && !handler->is_busy)
        return handler->run(c, handler, self);
    return self->attempt(c, self->user);
}
