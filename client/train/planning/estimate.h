/* Checks an hp_training_plan, and estimates the memory of its activations by a dry run. */
#pragma once

#include "hp/planning.h"

/* Checks a caller's plan, and copies it to `plan` with the defaults filled in. */
bool estimate_read_plan(hp_ctx *c, const hp_training_plan *given, hp_training_plan *plan);

/* The bytes of this worker's activations; under tensor parallelism the most of any in its group,
 * since those must all recompute alike. 0 after an error. */
int64_t estimate_activations(hp_ctx *c, const hp_training_plan *plan);
