/* A job's throughput, its loss curve and where each rank's time goes, gathered from the votes. */
#pragma once

#include "daemon/core/state/job.h"

/* Counts a step that has just been committed, while the workers still hold their votes. */
void throughput_count_step(core *self, core_job *job, const Hpd__Vote *vote);

/* Fills in the rates in a copy of the job's `info`, or why the job stands still. */
void throughput_describe(const core *self, const core_job *job, Hpd__Job *out);
