/* A pass is one run of a model's code, forward or backward. During it the model gets its parameters
 * whole, or as stand-ins where another stage has the work. The members of a sharding group begin
 * and end the same passes, whether they have anything to compute or not. */
#pragma once

#include "parallel/pipeline/pipeline.h"

/* Puts the plan between the model and its parameters, and around its calls. */
void pass_escort(parallel_plan *self, hp_module *model);

/* `stage` may be ALL_STAGES in a forward. The caller restores the context's mode. */
void pass_begin(hp_ctx *c, parallel_plan *self, int stage, bool is_backward);
void pass_end(hp_ctx *c, parallel_plan *self);

/* After the last of some passes: waits for what they left on its way, and frees gathered weights.
 * After an error it fails the job, if it has to for those calls to end. Returns ctx_ok. */
bool pass_finish_all(hp_ctx *c, parallel_plan *self);
