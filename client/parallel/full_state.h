/* A model's parameters as they would be in one process. Every worker makes these calls. */
#pragma once

#include "parallel/parallel.h"

/* XXH3-64 of the parameters and then the buffers, gathered one at a time. A worker reads its own
 * copy of whatever it has, so replicas that differ get different hashes. 0 after an error. */
uint64_t full_state_hash(hp_ctx *c, const parallel_plan *plan, hp_module *model);
