/* The inside of a group. */
#pragma once

#include "comm/job.h"
#include "hp/collectives.h"

struct hp_group {
    job *job;
    lane *lane;
    hp_group *next;
    char name[];
};

/* Makes the job's first group, of all its workers. */
bool group_add_world(hp_ctx *c, job *owner);

/* A caller's group, or the world for NULL. NULL after an error. */
const hp_group *group_resolve(hp_ctx *c, const hp_group *given);

/* The lane for the sends from one member to another, of which one is this worker. NULL after an
 * error. */
lane *group_pair(hp_ctx *c, const hp_group *self, int32_t sender, int32_t receiver);
