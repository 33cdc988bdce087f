/* Prepares the model for a mesh, to train or only to run forward. */
#pragma once

#include "hptrain/invocation/run.h"

/* Applies the parallel plan of the flags, and makes the optimizer and the run's `plan`. */
hp_status plan_training(hp_ctx *c, hptrain_run *self, hp_mesh *mesh);

/* For `eval` and `sample`: applies the parallel plan on the job's mesh, and loads the weights. */
hp_status plan_inference(hp_ctx *c, hptrain_run *self);

/* The summed cross-entropy of some samples. `targets` gets their count of targets. */
hp_tensor plan_summed_loss(hp_ctx *c, const hptrain_run *self, hp_dataset *data, int64_t first,
                           int64_t count, int64_t *targets);

/* The trainer's hp_summed_loss and hp_token_counter, whose payload is the run. A step's samples are
 * divided into micro-batches of nearly equal length. */
hp_tensor plan_step_loss(hp_ctx *c, void *run, int64_t step, int64_t index, int64_t *targets);
int64_t plan_step_tokens(hp_ctx *c, void *run, int64_t step);
