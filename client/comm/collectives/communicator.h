/* A worker's communicators. As in NCCL, a communicator is a set of members with an ordered queue of
 * calls: those of a group, or the sends from one member to another. It runs a call on the caller's
 * thread if that would only wait, and otherwise on a thread of its own.
 *
 * A call that fails ends the generation, and then no later one runs. Only the context's thread may
 * use these functions, except where noted. */
#pragma once

#include <pthread.h>

#include "comm/collectives/all_reduce_plan.h"
#include "comm/collectives/collective.h"

typedef struct communicator {
    struct communicator_set *set;
    struct communicator *next;
    exchange exchange;
    all_reduce_plan plan;
    failure why;
    pthread_t thread;
    bool has_thread;

    /* Under the set's lock: */
    pthread_cond_t has_work;
    uint64_t calls;    /* made so far */
    collective *first; /* of the queue, where it stays while it runs */
    collective *last;
    bool is_busy; /* a thread is running the first call */
    int waiters;
    uint32_t ranks[];
} communicator;

/* All the communicators of one generation. */
typedef struct communicator_set {
    const transport_links *links;
    control *control; /* NULL in a job without a daemon */
    double timeout;   /* the job's */
    double grace;     /* added to a timeout, so that hpd, which knows who is late, speaks first */
    int64_t world_size;
    atomic_int_fast64_t *delays; /* by rank; see watchdog */
    size_t count;
    int64_t references;
    uint64_t generation; /* its counter */

    pthread_mutex_t lock;
    pthread_cond_t call_ended;
    communicator *first;
    const communicator *awaited;    /* by the only thread that makes calls */
    const collective *awaited_call; /* in that communicator; NULL for all of its calls */
    bool is_closing;
    bool has_failed;
    failure why; /* of the first call that failed */
} communicator_set;

/* Makes an empty set with one reference. NULL for lack of memory. */
communicator_set *communicator_set_create(const transport_links *links, control *session,
                                          int64_t world_size, double timeout, double grace);

/* Waits for every call, and ends the threads. NULL is ignored. */
void communicator_set_close(communicator_set *self);

/* Drops a reference. The set must be closed before the last one goes. NULL is ignored. */
void communicator_set_release(communicator_set *self);

/* The communicator with this id, or NULL if there is none yet. */
communicator *communicator_set_find(const communicator_set *self, uint64_t communicator_id);

/* Adds a communicator, with a copy of the members' ranks. NULL with `why`. */
communicator *communicator_set_add(communicator_set *self, const member_list *members,
                                   failure *why);

/* The two functions of a control_observer, for any thread: the first tells hpd what each
 * communicator has done and waits for, and the second makes those that wait check the job. */
Hpd__Progress *communicator_set_report_progress(void *set);
void communicator_set_wake(void *set);

/* Seconds that the program has waited so far for other ranks to come to calls. NULL gives 0. */
double communicator_set_sum_delays(const communicator_set *self);

/* Makes a call and waits for it. False leaves the cause in the set's `why`. */
bool communicator_run(communicator *self, collective *call);

/* Makes a call and waits for it, on another thread that has the communicator to itself. */
bool communicator_run_exclusive(communicator *self, collective *call, failure *why);

/* Starts a call in the background. It and its buffers are the communicator's until it is done. */
void communicator_start(communicator *self, collective *call);

/* Waits for a call, or with NULL for all. False leaves the cause in the set's `why`. */
bool communicator_wait(communicator *self, const collective *call);

/* For any thread: waits until the call is done or the clock shows `deadline`, and gives whether it
 * is. With `has_company`, other threads may make calls meanwhile. */
bool communicator_wait_until(communicator *self, const collective *call, double deadline,
                             bool has_company);

/* Tells whether a member has begun a call that this one has not made; never while one is open here.
 * False with `why` if that cannot be found out. */
bool communicator_probe(communicator *self, int32_t member, bool *has_begun, failure *why);
