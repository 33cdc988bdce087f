/* The audit: compares the checksums of the workers that should be replicas of each other. */
#pragma once

#include "daemon/core/state/job.h"

/* Adds to the decision's `without_state` the voters whose checksum is not that of most of their
 * replicas, and asks for a recovery. Without such a majority it fails the job, and returns false.
 * `occasion` names the vote in that message. */
bool audit_replicas(core *self, core_job *job, const char *occasion, Hpd__Decision *decision);
