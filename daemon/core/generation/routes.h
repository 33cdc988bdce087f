/* Chooses a job's route and its shared-memory domains, and when to leave the broker after a
 * fallback. linking.h corrects the choice by what the workers find. */
#pragma once

#include "daemon/core/state/job.h"

/* Refuses a worker that asks for a route which hpd does not allow. */
bool routes_check_allowed(core_rpc *rpc, const Hpd__Join *join);

/* Refuses a worker that cannot use the job's route. A forming job takes the route that is asked. */
bool routes_admit(core_rpc *rpc, core_job *job, const Hpd__Join *join);

/* Forgets the last generation's links, and guesses the shared-memory domains of a new one. */
void routes_reset(core_job *job);

/* Derives the route that the job reports from its shared-memory domains. */
void routes_summarize(core_job *job);

/* Notes, at each tick, whether the members of a job on the broker reach each other again. */
void routes_watch_fallback(const core *self, core_job *job);

/* Whether the job has fallen back to the broker, and a new generation would have direct links. */
bool routes_can_return_to_direct(const core_job *job);
