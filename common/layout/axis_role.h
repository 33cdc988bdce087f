/* The roles that a mesh's axes have in a parallel plan, as in torchtitan's ParallelDims. An axis
 * gets its role from its name, and only this module knows those names. */
#pragma once

#include "proto/hpd.pb-c.h"

typedef enum axis_role {
    AXIS_PIPELINE, /* pp: pipeline parallelism */
    AXIS_DATA,     /* dp: data parallelism */
    AXIS_SHARD,    /* shard: data parallelism, over which ZeRO (FSDP) shards the state */
    AXIS_TENSOR,   /* tp: tensor parallelism */
    AXIS_NO_ROLE   /* any other name; a plan refuses it */
} axis_role;

enum { AXIS_ROLES = AXIS_NO_ROLE };

/* The names of all the roles, for messages. */
#define AXIS_ROLE_NAMES "pp, dp, shard and tp"

axis_role axis_role_of(const char *axis_name);

/* The name of an axis that has this role, which must not be AXIS_NO_ROLE. */
const char *axis_role_name(axis_role wanted);

/* The mesh's first axis with this role, or NULL if it has none. */
Hpd__Axis *mesh_axis_with_role(const Hpd__Mesh *mesh, axis_role wanted);
