/* The active set is the workers that train in one generation of a job. These functions move a
 * worker into a generation and out of it. */
#pragma once

#include "comm/job/job.h"
#include "hp/collectives.h"

/* Enters the first generation, after the Join or in a job without a daemon. A newcomer gets a world
 * group of its own. */
bool active_set_enter_first(hp_ctx *c, job *owner);

/* Leaves a generation that is over, or in which the worker has no more part; waits for one that it
 * is a member of; and links to the others. Groups must be asked for again. */
bool active_set_enter_next(hp_ctx *c, job *owner);

/* Ends the worker's calls and closes its links, whose last messages get `linger` seconds to go. */
void active_set_leave(hp_ctx *c, job *owner, double linger);

/* The group of the active workers and the donors, by rank. NULL after an error. */
hp_group *active_set_with_donors(hp_ctx *c, job *owner);
