/* Moves a plan onto the active workers of a new generation, for elastic training. */
#pragma once

#include "comm/job/mesh_reconfigure.h"
#include "parallel/plan/plan.h"

/* One of the `count` parts into which a plan divides a replica of the state. */
typedef struct replica_part {
    int32_t number;
    int32_t count;
} replica_part;

/* The part that the worker at a location of the plan's whole mesh holds. */
replica_part replica_part_at(const parallel_plan *plan, const mesh_location *on_whole);

/* Whether the worker at a location of the plan's whole mesh holds any of the parameter. */
bool plan_parameter_is_held_at(const plan_parameter *param, const mesh_location *on_whole);

/* Gives the plan the mesh that hpd has fitted, and talks to nobody. Sets *has_moved if the worker's
 * part of the state has changed, and then gives its parameters new, uninitialized storage. */
bool parallel_reconfigure(hp_ctx *c, parallel_plan *plan, const Hpd__Mesh *fitted, bool *has_moved);

/* After parallel_reconfigure: asks hpd for the groups that the plan keeps. */
bool parallel_reconfigure_groups(hp_ctx *c, parallel_plan *plan);
