/* Begins and announces a job's generations: each is one membership, with its links and groups. */
#pragma once

#include "daemon/core/state/job.h"

/* Ends the current generation, and announces the next. */
void generation_start(core *self, core_job *job, const char *cause);

/* Announces the current generation to one worker, or with NULL to all that are present. */
void generation_send(core *self, const core_job *job, const core_worker *receiver);
