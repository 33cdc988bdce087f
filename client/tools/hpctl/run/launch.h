/* One `hpctl run`: its settings and its processes. */
#pragma once

#include "common/text/text.h"
#include "hpctl/run/child.h"
#include "hpctl/run/places.h"
#include "hpctl/run/restarts.h"
#include "hpctl/support/connection.h"

typedef struct launch {
    int64_t count;      /* of workers on this host; 0 until -n auto has chosen */
    phrase auto_reason; /* why that has chosen so, or empty */
    int64_t threads;    /* HP_THREADS, or 0 */
    bool is_unbound;
    list devices; /* the names of --devices, which it owns */
    int64_t world_size;
    int64_t min_workers; /* or 0 */
    const char *job;
    const char *route; /* or NULL */
    double grace;
    double timeout; /* for an hpd that is away, or has no ranks to give just now */
    char *const *command;
    const char *input; /* the file that is each worker's standard input, or NULL */
    char *address;
    char *folder; /* of a private daemon, or NULL */

    machine host;
    worker_places places; /* for each of `restarts.workers`; none with a number and --no-bind */
    int signals;          /* a signalfd */
    console console;
    reaper reaper;
    child daemon; /* if it is private */
    connection hpd;
    uint64_t job_id;
    restarts restarts;
    child *processes; /* one for each of `restarts.workers` */
} launch;

static inline child *launch_process_of(const launch *self, const local_worker *worker) {
    return &self->processes[worker - self->restarts.workers];
}

/* Starts the reaper, and the private daemon if there is a `folder`; then reserves the ranks and
 * starts their workers. */
bool launch_start(launch *self, failure *why);

/* Starts the private daemon, also after it has died. */
bool launch_start_daemon(launch *self, failure *why);

/* Starts a process for a local worker, with its next ticket. */
bool launch_start_worker(launch *self, local_worker *worker, failure *why);
