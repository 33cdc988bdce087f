/* One `hpctl run`: its settings and its processes. */
#pragma once

#include "hpctl/child.h"
#include "hpctl/connection.h"

typedef struct launch {
    int64_t count; /* of workers on this host */
    int64_t world_size;
    const char *job;
    const char *route; /* or NULL */
    double grace;
    char *const *command;

    int signals; /* a signalfd */
    console console;
    janitor janitor;
    child daemon; /* if it is private */
    connection hpd;
    uint64_t job_id;
    uint32_t *ranks;
    child *workers;
} launch;

/* Passes output and signals on until every process has ended, and gives hpctl's exit status.
 * With `abandon`, it stops them at once. */
int launch_supervise(launch *self, bool abandon);
