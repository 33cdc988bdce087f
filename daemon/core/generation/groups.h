/* The process groups of a generation, on which its collectives run. */
#pragma once

#include "daemon/core/state/job.h"

/* Forgets all groups, and forms the world group of the active set. */
void groups_reset(core_job *job);

/* Handles a Group request: finds that group or forms it. */
bool groups_handle_group(core_rpc *rpc);

/* Takes a worker's word for a group that an earlier hpd has formed. */
void groups_restore(core_job *job, const Hpd__Group *known);

/* Finds the ranks of a communicator. False if the job has no such communicator. */
bool groups_find_communicator(const core_job *job, uint64_t communicator_id,
                              communicator_members *out);
