/* `hptrain sample`, and --sample after training. */
#pragma once

#include "hptrain/invocation/run.h"

/* Runs the command in a worker that has joined its job. */
hp_status sample_command(hp_ctx *c, hptrain_run *self);

/* Prints the prompt and what the model generates. The model sees up to `window` tokens. */
hp_status sample_print(hp_ctx *c, const hptrain_run *run, int64_t window);
