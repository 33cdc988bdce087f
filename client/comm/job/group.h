/* Groups of a job's workers, like PyTorch's process groups. A group lasts as long as the job, and
 * has a new communicator in each generation. */
#pragma once

#include "comm/job/job.h"
#include "hp/collectives.h"

struct hp_group {
    job *job;
    communicator *communicator; /* NULL until it is formed in the worker's generation */
    hp_group *next;
    bool is_of_mesh;
    bool is_outdated; /* it is of a mesh, whose workers may have moved since it was asked for */
    uint32_t *ranks;
    size_t count;
    char name[];
};

/* The members of a group that has its communicator. */
static inline const member_list *group_members(const hp_group *self) {
    return &self->communicator->exchange.members;
}

/* Makes the generation's first group, of all active workers. */
bool group_add_world(hp_ctx *c, job *owner);

/* Takes their communicators from all groups, as a generation ends. */
void group_suspend_all(job *owner);
void group_destroy_all(hp_ctx *c, job *owner);

/* A caller's group, or the world for NULL. NULL after an error. */
const hp_group *group_resolve(hp_ctx *c, const hp_group *given);

/* The communicator for the sends from one member to another, of which one is this worker. NULL
 * after an error. */
communicator *group_pair(hp_ctx *c, const hp_group *self, int32_t sender, int32_t receiver);

/* Starts one of the library's own calls in the background, without checking it. The caller fills in
 * the call but for its label. After an error, and in a group that is NULL, it does not run. */
void group_start(hp_ctx *c, const hp_group *self, collective *call, const char *label);

/* Waits for a call, or with NULL for all of the group's, and returns ctx_ok. After an error it does
 * not wait; see job_drain_collectives. */
bool group_wait(hp_ctx *c, const hp_group *self, const collective *call);

/* The signature of an all-reduce that sums `terms` arrays of `count` elements. */
static inline signature group_sum_of(int dtype, int64_t count, int64_t terms) {
    return (signature){.count = count,
                       .terms = (int32_t)terms,
                       .kind = HPD__CALL__KIND__ALL_REDUCE,
                       .dtype = (uint16_t)dtype};
}
