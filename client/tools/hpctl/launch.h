/* One `hpctl run`: its settings and its processes. */
#pragma once

#include "common/text.h"
#include "hpctl/child.h"
#include "hpctl/connection.h"

/* A rank of this launch, and the latest process that was started for it. */
typedef struct post {
    uint32_t rank;
    uint64_t ticket;
    child process;
    phrase cause;             /* of its end */
    bool awaits_verdict;      /* it has ended, and hpd is yet to say what that means */
    bool is_owed_restart;     /* likewise, and one of the restarts is set aside for it */
    bool is_leftover;         /* it was killed, as its job is over */
    Hpd__Worker__State state; /* as hpd last said */
} post;

typedef struct launch {
    int64_t count; /* of workers on this host */
    int64_t world_size;
    int64_t min_workers; /* or 0 */
    int64_t restarts_left;
    const char *job;
    const char *route; /* or NULL */
    double grace;
    char *const *command;
    char *address;
    char *folder; /* of a private daemon, or NULL */

    int signals; /* a signalfd */
    console console;
    janitor janitor;
    child daemon; /* if it is private */
    connection hpd;
    uint64_t job_id;
    post *posts;
} launch;

bool launch_start_daemon(launch *self, failure *why);

/* With the post's next ticket. */
bool launch_start_worker(launch *self, post *vacant, failure *why);

/* Passes output and signals on until every process has ended, and gives hpctl's exit status.
 * With `abandon`, it stops them at once. */
int launch_supervise(launch *self, bool abandon);
