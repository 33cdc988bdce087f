/* The parts of a memory estimate. */
#pragma once

#include "hp/planning.h"

/* Checks a caller's plan, and fills in the defaults. */
bool estimate_read_plan(hp_ctx *c, const hp_training_plan *given, hp_training_plan *plan);

/* The activations of this worker, or the most of those that have to recompute alike with it. 0
 * after an error. */
int64_t estimate_activations(hp_ctx *c, const hp_training_plan *plan);
