/* hptrain's commands. The worker has joined its job. */
#pragma once

#include "hptrain/run.h"

hp_status train_command(hp_ctx *c, run *self);
hp_status eval_command(hp_ctx *c, run *self);
hp_status sample_command(hp_ctx *c, run *self);
hp_status tokenize_command(hp_ctx *c, run *self);

/* What training shares with those. */

/* Over all of a data set, without dropout. If a part of it goes unmeasured, as on a worker that has
 * just joined or after a stop, the result has no targets. */
hp_evaluation eval_measure(hp_ctx *c, const run *self, hp_dataset *data);

/* Prints the prompt and what follows it on standard output. The model sees up to `window` tokens.
 */
hp_status sample_print(hp_ctx *c, const run *self, int64_t window);
