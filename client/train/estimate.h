/* The parts of a memory estimate. */
#pragma once

#include "hp/planning.h"

/* Checks a caller's plan, and fills in the defaults. */
bool estimate_read_plan(hp_ctx *c, const hp_training_plan *given, hp_training_plan *plan);

/* Runs a micro-batch on meta. 0 after an error. */
int64_t estimate_activations(hp_ctx *c, const hp_training_plan *plan);

hp_memory_estimate estimate_for_rank(hp_ctx *c, const hp_training_plan *plan, int64_t activations);
