/* The job that a context has joined. A job of one without a daemon has no connections, and every
 * call here then does what is left to do locally. */
#pragma once

#include "comm/lanes.h"
#include "comm/settings.h"
#include "runtime/context.h"

/* A thread that makes calls of its own, and so has to end before the worker leaves. */
typedef struct errand {
    struct errand *next;
    pthread_t thread;
} errand;

typedef struct job {
    object base;
    job_settings settings;
    int64_t rank;
    int64_t size;
    uint64_t steps_done;        /* by all its trainers, as hpd counts them */
    int64_t trainers;           /* made so far */
    int64_t checkpoint_folders; /* likewise */
    errand *errands;
    bool has_left;
    void *zmq;
    control *control;
    membership member;
    links links;
    /* These three last until the job is destroyed. */
    lanes *lanes;
    struct hp_group *groups;
    struct hp_group *world;
} job;

/* The context's job; NULL after an error, and if it has not joined one or has left it. */
job *job_of(hp_ctx *c);

/* Calls hpd, which there must be. The answer is for wire_free; NULL after an error. */
Hpd__Reply *job_call(hp_ctx *c, Hpd__Request *request, Hpd__Reply__BodyCase expected);

/* The same for a request that is answered with Done, and that does nothing without a daemon. */
bool job_tell(hp_ctx *c, Hpd__Request *request);

const char *job_host_of(const job *self, int64_t rank);

/* Whether a rank runs on this worker's host; and also under its cgroup's memory limit. */
bool job_shares_host(const job *self, int64_t rank);
bool job_shares_cgroup(const job *self, int64_t rank);

/* Whether the job is still good, without waiting. */
bool job_check(hp_ctx *c);

/* Waits until none of this worker's calls uses its buffers. If the context has an error, that fails
 * the job first, which ends them. Returns ctx_ok. */
bool job_drain_collectives(hp_ctx *c);

bool job_start_errand(hp_ctx *c, errand *self, const char *name, void *(*run)(void *),
                      void *argument);

/* Waits for it likewise, unless that has been done. */
void job_end_errand(hp_ctx *c, job *owner, errand *self);
