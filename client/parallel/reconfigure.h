/* Moves a plan onto the crew of a new generation. */
#pragma once

#include "parallel/parallel.h"

/* Which of a replica's parts of the state lies at a place of the plan's whole mesh. */
typedef struct replica_part {
    int32_t number;
    int32_t count;
} replica_part;

replica_part replica_part_at(const parallel_plan *plan, const mesh_location *on_whole);

/* Whether the worker at that place has anything of the parameter. */
bool plan_parameter_is_held_at(const plan_parameter *held, const mesh_location *on_whole);

/* Gives the plan the fitted mesh, and talks to nobody. If the worker's part has changed, which sets
 * *has_moved, its parameters get new, blank storage. */
bool parallel_reconfigure(hp_ctx *c, parallel_plan *plan, const Hpd__Mesh *fitted, bool *has_moved);

/* After that: asks hpd for the groups that the plan keeps. */
bool parallel_reconfigure_groups(hp_ctx *c, parallel_plan *plan);
