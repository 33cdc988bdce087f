/* `hptrain` without a command, which trains. */
#pragma once

#include "hptrain/invocation/run.h"

/* Runs the command in a worker that has joined its job. */
/* Builds the model on meta, reads the data, and settles the flags that depend on those. */
hp_status train_prepare(hp_ctx *c, hptrain_run *self);

hp_status train_command(hp_ctx *c, hptrain_run *self);
