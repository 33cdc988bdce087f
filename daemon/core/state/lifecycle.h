/* The beginning and the end of a job: creating, stopping, finishing and failing it. */
#pragma once

#include "daemon/core/state/job.h"

/* The live job of that name, which is created if there is none; or NULL, with the request's `why`.
 * `id` is the one that the caller knows the job by, or 0. */
core_job *lifecycle_open(core_rpc *rpc, const char *name, uint64_t id, uint32_t world_size);

/* Tells a protected job to stop, which its workers learn from the next commit decision. A job
 * that is not protected fails, unless its training is over. */
void lifecycle_request_stop(core *self, core_job *job, const char *by_whom);

/* Ends a job that has not failed. */
void lifecycle_finish(core *self, core_job *job);

/* Fails a live job, and tells its workers why. The first cause stands. */
void lifecycle_fail(core *self, core_job *job, const char *format, ...) PRINTF_LIKE(3, 4);

/* Fills the request's `why` with how the job has ended, and returns false. */
bool lifecycle_refuse_as_ended(core_rpc *rpc, const core_job *job);
