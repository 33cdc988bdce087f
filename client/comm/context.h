/* The communication layer's part of a context: `c->comm`. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct comm_context {
    struct job *job; /* NULL until hp_job_join */
    pid_t joined_by; /* the process that has joined a job with a daemon, or 0 */
    /* hp_job_join has failed, and left no `job`, because that job was stopped. */
    bool has_found_job_stopped;
    struct hp_mesh *meshes; /* a list of all the context's meshes, which holds a reference */
    uint32_t mesh_reconfigurations; /* how often one of those has been given other workers */
} comm_context;
