/* Finds where to cut a model into stages. */
#pragma once

#include "parallel/parallel.h"

/* Rehearses the plan's example. It puts `blocks` in the order of their calls, gives each of
 * `stages` its first block in `firsts`, and tells each holding which stages use it. */
bool survey_model(hp_ctx *c, const parallel_plan *plan, const hp_parallel_plan *asked,
                  const module_matches *blocks, int stages, int64_t *firsts);

/* Cuts `count` costs into as many runs, none empty, so that the dearest is as cheap as can be. */
void survey_balance(const double *costs, int64_t count, int stages, int64_t *firsts);
