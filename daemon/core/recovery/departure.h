/* The ways in which a worker goes, and what each means for its job. A `fate` completes
 * "rank 1 ...". */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a Leave request. */
bool departure_handle_leave(core_rpc *rpc);

/* Counts a worker as lost. The job recovers, starts over or fails. */
void departure_lose(core *self, core_job *job, core_worker *lost, const char *fate);

/* Sends away a worker that has done nothing wrong. */
void departure_dismiss(core *self, core_job *job, core_worker *dismissed, const char *fate);

/* Fails the job for one worker's error. If that is a newcomer, only its own part ends. */
void departure_fault(core *self, core_job *job, core_worker *faulty, const char *error);

/* Records that a worker which asks for `slot` cannot work with the job's others. A job that is yet
 * to start fails. */
void departure_turn_away(core *self, core_job *job, core_worker *slot, const char *reason);
