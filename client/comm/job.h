/* The job that a context has joined. A job of one without a daemon has no connections, and every
 * call here then does what is left to do locally. */
#pragma once

#include "comm/queue.h"
#include "comm/settings.h"
#include "runtime/context.h"

typedef struct job {
    object base;
    job_settings settings;
    int64_t rank;
    int64_t size;
    uint64_t steps_done; /* by all its trainers, as hpd counts them */
    int64_t trainers;    /* made so far */
    bool has_left;
    void *zmq;
    control *control;
    membership member;
    queue *queue; /* only in a job of several */
} job;

/* The context's job; NULL after an error, and if it has not joined one or has left it. */
job *job_of(hp_ctx *c);

/* Calls hpd, which there must be. The answer is for wire_free; NULL after an error. */
Hpd__Reply *job_call(hp_ctx *c, Hpd__Request *request, Hpd__Reply__BodyCase expected);

/* The same for a request that is answered with Done, and that does nothing without a daemon. */
bool job_tell(hp_ctx *c, Hpd__Request *request);

/* Whether a rank runs on this worker's host; and also under its cgroup's memory limit. */
bool job_shares_host(const job *self, int64_t rank);
bool job_shares_cgroup(const job *self, int64_t rank);

/* Whether the job is still good, without waiting. */
bool job_check(hp_ctx *c);

/* Every member must start the same collectives in the same order. */
void job_start_collective(hp_ctx *c, collective *call);

/* Waits until no collective uses its buffers, even after an error. Returns ctx_ok. */
bool job_drain_collectives(hp_ctx *c);
