/* A worker's part in one generation of its job: its links, and its place among those who train. */
#pragma once

#include "comm/job/job.h"
#include "hp/collectives.h"

/* After the Join, or in a job without a daemon. A newcomer gets a world of its own. */
bool crew_enter_first(hp_ctx *c, job *owner);

/* Leaves a generation that is over, or in which it has no more part; waits for one that it is a
 * member of; and links to the others. The groups of the last must be asked for again. */
bool crew_enter_next(hp_ctx *c, job *owner);

/* Ends the worker's calls and closes its links. `linger` is as for socket_set_close. */
void crew_leave(hp_ctx *c, job *owner, double linger);

/* The crew and the donors, by rank. NULL after an error. */
hp_group *crew_with_donors(hp_ctx *c, job *owner);
