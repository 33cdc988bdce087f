/* Moves a plan onto the crew of a new generation. */
#pragma once

#include "parallel/parallel.h"

/* Which of a replica's parts of the state lies at a place of the plan's whole mesh. */
typedef struct replica_part {
    int32_t number;
    int32_t count;
} replica_part;

replica_part refit_part_at(const parallel *plan, const mesh_spot *on_whole);

/* Whether the worker at that place has anything of the parameter. */
bool refit_is_held_at(const holding *held, const mesh_spot *on_whole);

/* Gives the plan the fitted mesh, and talks to nobody. If the worker's part has changed, which sets
 * *has_moved, its parameters get new, blank storage. */
bool refit_parameters(hp_ctx *c, parallel *plan, const Hpd__Mesh *fitted, bool *has_moved);

/* After that: asks hpd for the groups that the plan keeps. */
bool refit_groups(hp_ctx *c, parallel *plan);
