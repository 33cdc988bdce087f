/* A worker's lanes. Each runs its calls in order: on the caller's thread while that would only
 * wait, and otherwise on a thread of its own. A call that fails ends the generation, and then no
 * later one runs. Only the context's thread may use these, except where noted. */
#pragma once

#include "comm/collectives/all_reduce_plan.h"

typedef struct communicator {
    struct communicator_set *home;
    struct communicator *next;
    exchange exchange;
    fold_plan plan;
    failure why;
    pthread_t thread;
    bool has_thread;

    /* Under the lock: */
    pthread_cond_t has_work;
    uint64_t calls;    /* made so far */
    collective *first; /* stays there while it runs */
    collective *last;
    bool is_busy; /* a thread is running the first call */
    int waiters;
    uint32_t ranks[];
} communicator;

typedef struct communicator_set {
    const transport_links *links;
    control *control; /* NULL in a job without a daemon */
    double timeout;   /* the job's */
    double grace;     /* for hpd, which keeps the deadlines, to speak first */
    int64_t world_size;
    atomic_int_fast64_t *delays; /* see watch */
    size_t count;
    int64_t references;
    uint64_t generation; /* its counter */

    pthread_mutex_t lock;
    pthread_cond_t call_ended;
    communicator *first;
    const communicator *awaited;    /* by the only thread that makes calls */
    const collective *awaited_call; /* there; NULL for all */
    bool is_closing;
    bool has_failed;
    failure why;
} communicator_set;

/* NULL for lack of memory. */
communicator_set *communicator_set_create(const transport_links *over, control *session,
                                          int64_t world_size, double timeout, double grace);

/* Waits for every call, and ends the threads. */
void communicator_set_close(communicator_set *self);

/* After that; they begin with one reference. NULL is ignored by both. */
void communicator_set_release(communicator_set *self);

/* NULL if there is none yet. */
communicator *communicator_set_find(const communicator_set *self, uint64_t key);

/* It copies the ranks. NULL with `why`. */
communicator *communicator_set_add(communicator_set *self, const roster *members, failure *why);

/* Makes a call and waits for it. All that return false leave the cause in the lanes' `why`. */
bool communicator_run(communicator *self, collective *call);

/* For another thread, on a lane that it has to itself. */
bool communicator_run_exclusive(communicator *self, collective *call, failure *why);

/* The call and its buffers belong to the lane until it is done. */
void communicator_start(communicator *self, collective *call);

/* Waits for a call, or with NULL for all of the lane's. */
bool communicator_wait(communicator *self, const collective *call);

/* For any thread: waits until the call is done or the clock shows `deadline`, and gives whether it
 * is. With `has_company`, other threads may make calls meanwhile. */
bool communicator_wait_until(communicator *self, const collective *call, double deadline,
                             bool has_company);

/* For a pair's receiver. Whether it has no call open, and so the next would be number `sequence`.
 */
bool communicator_is_idle(communicator *self, uint64_t *sequence);

/* A control_observer, for any thread. */
Hpd__Progress *communicator_set_report_progress(void *self);
void communicator_set_wake(void *self);

/* Seconds that the program has waited so far for other ranks to come to calls. NULL gives 0. */
double communicator_set_sum_delays(const communicator_set *self);
