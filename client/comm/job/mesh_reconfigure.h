/* Meshes that shrink and grow with the job's active workers. */
#pragma once

#include "comm/job/mesh.h"

/* Gives a whole mesh and all its sub-meshes the sizes and ranks that hpd has fitted to a new
 * generation. Layouts stay as they are, so a DTensor that is sharded along an axis that has changed
 * must be given its new shard. */
bool mesh_reconfigure(hp_ctx *c, hp_mesh *whole, const Hpd__Mesh *fitted);

/* After mesh_reconfigure: tells hpd again of the sub-meshes that it knew. */
bool mesh_register_reconfigured(hp_ctx *c, const hp_mesh *whole);

/* The mesh "world", which has all the active workers along dp. NULL after an error. */
hp_mesh *mesh_of_active_set(hp_ctx *c);
