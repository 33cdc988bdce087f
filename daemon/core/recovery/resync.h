/* The resync after a restart of hpd: it waits up to a lease for a job's workers to rejoin, and
 * learns from their reports where the job stood. */
#pragma once

#include "daemon/core/state/job.h"

/* Takes one worker's report. It opens the resync of a job that hpd has no record of. */
void resync_take_report(core *self, core_job *job, core_worker *reporter,
                        const Hpd__Rejoin *report);

/* Ends an open resync that is complete or has run out. */
void resync_check(core *self, core_job *job);

/* Whether a worker that reports this holds the state of the job's last commit. */
bool resync_finds_state(const core_job *job, uint32_t rank, const Hpd__Rejoin *report);
