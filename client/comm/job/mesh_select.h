/* Sub-meshes, which hp_mesh_select makes. */
#pragma once

#include "comm/job/mesh.h"

/* Tells hpd of a sub-mesh, unless it knows of it. hpd's meshes span all the workers, so it gets the
 * axes that the sub-mesh leaves out, and then the sub-mesh's own. Returns the count of the former.
 */
int mesh_register(hp_ctx *c, hp_mesh *self);
