/* `hptrain eval`, and the validation during training. */
#pragma once

#include "hptrain/invocation/run.h"

/* Runs the command in a worker that has joined its job. */
hp_status eval_command(hp_ctx *c, hptrain_run *self);

/* The mean loss over all of a data set, without dropout. If a part of it goes unmeasured, as on a
 * worker that has just joined or after a stop, the result has no targets. */
hp_evaluation eval_measure(hp_ctx *c, const hptrain_run *self, hp_dataset *data);
