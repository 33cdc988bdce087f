/* A model's full state: its parameters as one process would have them, however they are sharded.
 * Every worker makes these calls. */
#pragma once

#include "parallel/plan/plan.h"

/* The `weights_hash`: XXH3-64 of the parameters and then the buffers, gathered one at a time. A
 * worker reads its own copy of whatever it holds, so replicas that differ get different hashes. 0
 * after an error. */
uint64_t full_state_hash(hp_ctx *c, const parallel_plan *plan, hp_module *model);

/* A new plain tensor with `count` rows, from `first` on, of the model's parameter `value`. Every
 * worker calls it. NULL after an error. */
tensor *full_state_gather_rows(hp_ctx *c, hp_module *model, const tensor *value, int64_t first,
                               int64_t count);
