/* The registry of a job's meshes, layouts and facts. The first worker to name one defines it, and
 * the others must agree. */
#pragma once

#include "daemon/core/state/job.h"

/* Each handles the request that it is named after. */
bool registry_handle_mesh(core_rpc *rpc);
bool registry_handle_layouts(core_rpc *rpc);
bool registry_handle_fact(core_rpc *rpc);
bool registry_handle_lookup(core_rpc *rpc);
bool registry_handle_restore(core_rpc *rpc);
bool registry_handle_declare(core_rpc *rpc);
