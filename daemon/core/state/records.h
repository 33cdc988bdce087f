/* Persistence: turns jobs and workers into stored records, and rebuilds the state from those. */
#pragma once

#include "daemon/core/state/job.h"

void records_store_job(core *self, core_job *job);
void records_store_worker(core *self, const core_job *job, core_worker *worker);

/* Stores the job, and every rank slot that is not vacant. */
void records_store_all(core *self, core_job *job);

/* Implements core_restore. A job that was live begins a resync. */
bool records_restore(core *self, uint64_t job_id, const Hpd__Record *record, failure *why);
