/* A process that the launcher has started, with all that it starts in its process group. */
#pragma once

#include <sched.h>

#include "common/program/list.h"
#include "hpctl/run/forwarder.h"
#include "hpctl/run/reaper.h"

/* All zeros is a child that was never started. */
typedef struct child {
    pid_t pid;
    bool is_running;
    int status; /* as from waitpid */
    forwarder output[2];
} child;

/* The CPUs on which a process may run. All zeros leaves it those of the launcher. */
typedef struct cpu_binding {
    cpu_set_t *mask;
    size_t bytes;
} cpu_binding;

typedef struct child_config {
    char *const *argv;
    list variables;    /* NAME=VALUE, over the launcher's own environment */
    const char *input; /* the file that is its standard input; by default /dev/null */
    const char *prefix;
    cpu_binding cpus;
    const reaper *reaper;
    console *console;
} child_config;

bool child_start(child *self, const child_config *config, failure *why);

/* Signals the child's whole process group, if it runs. */
void child_signal(const child *self, int signal_number);

/* Whether the child is stopped, as by SIGSTOP. */
bool child_is_stopped(const child *self);

/* True if the child has just ended. Then the rest of its group is killed and its output passed on.
 */
bool child_reap(child *self, const reaper *cleanup);

/* How the child has ended, to complete "rank 1 ...". */
phrase child_describe_end(const child *self);
