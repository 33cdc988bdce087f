/* The rendezvous: starts a job once it has its workers, and starts it over if it loses one before
 * it trains. */
#pragma once

#include "daemon/core/state/job.h"

/* Starts a forming job that has its workers, or fails one that cannot get them. */
void startup_reconcile(core *self, core_job *job);

/* Whether a forming job has lost for good more workers than it can do without. */
bool startup_is_hopeless(const core *self, const core_job *job);

/* Whether the job is yet to make its trainer, and launchers would start enough of it again. */
bool startup_can_repeat(const core *self, const core_job *job);

/* Starts a job over: sends its workers away, forgets what they have registered, and lets it form
 * anew. startup_can_repeat must hold. */
void startup_repeat(core *self, core_job *job, const char *cause);
