/* Chooses the active set, the workers that train, and fits the trainer's mesh to it. */
#pragma once

#include "daemon/core/state/job.h"

/* The role that each rank should have, in an array from malloc. If no active set is possible it
 * fills `shortage`, and otherwise empties that. */
Hpd__Worker__Role *active_set_choose(const core_job *job, failure *shortage);

/* Whether so many workers are enough for an active set. If not, `shortage` says what is needed. */
bool active_set_is_possible(const core_job *job, uint32_t workers, failure *shortage);

/* Whether the worker can train, and is not being drained. */
bool active_set_would_keep(const core_worker *worker);

/* Whether a newcomer or a drain calls for another active set. */
bool active_set_should_change(const core_job *job);

/* The reason for that change, as the cause of a generation. */
failure active_set_describe_change(const core_job *job);

/* Shrinks the data-parallel axes of a copy of the job's mesh to an active set of that size. */
void active_set_fit_mesh(Hpd__Mesh *mesh, uint32_t size);
