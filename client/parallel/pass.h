/* A pass is one run of a model's code, forward or backward, under its plan. During a pass the model
 * gets its parameters unsharded, or as stand-ins on meta where another pipeline stage has the work.
 * The members of a sharding group begin and end the same passes, whether they have anything to
 * compute or not. */
#pragma once

#include "parallel/plan/plan.h"

/* Installs the unshard hook on each parameter and the forward hook on the model, where the plan
 * needs them. */
void pass_install_hooks(parallel_plan *self, hp_module *model);

/* `stage` may be ALL_STAGES in a forward. The pass changes the context's mode, which the caller
 * restores. */
void pass_begin(hp_ctx *c, parallel_plan *self, int stage, bool is_backward);
void pass_end(hp_ctx *c, parallel_plan *self);

/* After the last pass of a series, such as a step's: waits for the sends and collectives that are
 * still running, and frees ZeRO 3's unsharded weights. After an error it fails the job, if those
 * calls cannot end otherwise. Returns ctx_ok. */
bool pass_finish_all(hp_ctx *c, parallel_plan *self);
