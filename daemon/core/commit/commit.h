/* The commit: applies a complete vote round to the job, and sends the commit decision. */
#pragma once

#include "daemon/core/state/job.h"

/* Commits the open round. `decision` is filled here, except that its `without_state` has room for
 * every rank, and lists those that an audit has found to differ. */
void commit_round(core *self, core_job *job, Hpd__Decision *decision);

/* Sends the job's last commit decision to a voter. */
void commit_send(core *self, const core_job *job, const core_worker *voter);
