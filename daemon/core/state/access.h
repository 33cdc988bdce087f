/* Access control and quotas: keeps each user to their own jobs, and within hpd's limits. */
#pragma once

#include "daemon/core/state/job.h"

bool access_owns(const principal *caller, const core_job *job);
bool access_may_read(const principal *caller, const core_job *job);

/* The newest job of that name that the caller may read, or NULL. */
core_job *access_find_readable(const core *self, const principal *caller, const char *name);

/* Refuses a request that would take part in another user's job. Every request passes here, except
 * the broker's. */
bool access_check(core_rpc *rpc);

/* Implements core_measure_load. */
core_load access_measure_load(const core *self, const principal *caller);

/* Refuses a new job of that size if it would take hpd or the caller past a limit. */
bool access_check_limits(core_rpc *rpc, uint32_t world_size);
