/* Reconciles a job with what has happened to it: starts it, gives it a new generation, lets it wait
 * for workers, or ends it. */
#pragma once

#include "daemon/core/state/job.h"

/* Does whatever the job's state calls for. It follows every event, so a handler need only record
 * what has happened. */
void reconcile_job(core *self, core_job *job);

/* Fails a job that waits for more workers than it has been promised, as no others will come. */
void reconcile_give_up(core *self, core_job *job, const char *reason);

/* Whether the slot's worker is lost, and nothing that it may still hold is the job's only copy. */
bool reconcile_can_spare(const core *self, const core_job *job, const core_worker *slot);
