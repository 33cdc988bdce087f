/* One `hpctl run`: its settings and its processes. */
#pragma once

#include "common/text/text.h"
#include "hpctl/run/child.h"
#include "hpctl/run/restarts.h"
#include "hpctl/support/connection.h"

typedef struct launch {
    int64_t count; /* of workers on this host */
    int64_t world_size;
    int64_t min_workers; /* or 0 */
    const char *job;
    const char *route; /* or NULL */
    double grace;
    double timeout; /* for an hpd that is away, or has no ranks to give just now */
    char *const *command;
    char *address;
    char *folder; /* of a private daemon, or NULL */

    int signals; /* a signalfd */
    console console;
    reaper reaper;
    child daemon; /* if it is private */
    connection hpd;
    uint64_t job_id;
    restarts restarts;
    child *workers; /* one for each post */
} launch;

static inline child *launch_process_of(const launch *self, const local_worker *held) {
    return &self->workers[held - self->restarts.workers];
}

bool launch_start_daemon(launch *self, failure *why);

/* With the post's next ticket. */
bool launch_start_worker(launch *self, local_worker *vacant, failure *why);

/* Passes output and signals on until every process has ended, and gives hpctl's exit status.
 * With `abandon`, it stops them at once. */
int launch_supervise(launch *self, bool abandon);
