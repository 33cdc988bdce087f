/* The stage partition: where a model is split into pipeline stages. */
#pragma once

#include "parallel/plan/plan.h"

/* Measures the plan's example in a dry run. It sorts `blocks` in the order of their calls, writes
 * each stage's first block to `firsts`, and tells each of the plan's parameters which stages use
 * it. */
bool partition_model(hp_ctx *c, const parallel_plan *plan, const hp_parallel_plan *asked,
                     const module_matches *blocks, int stages, int64_t *firsts);

/* Splits `count` costs into `stages` runs, none empty, so that the costliest run is as cheap as it
 * can be. Writes where each begins to `firsts`. */
void partition_balance(const double *costs, int64_t count, int stages, int64_t *firsts);
