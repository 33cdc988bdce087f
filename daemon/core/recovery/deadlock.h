/* Detects deadlocks, timeouts and stalled links among a job's collectives. */
#pragma once

#include "daemon/core/state/job.h"

/* Runs at each tick. It may fail the job, or ask for a reconfiguration. */
void deadlock_check(core *self, core_job *job);
