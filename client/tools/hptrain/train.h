/* `hptrain` without a command, which trains. */
#pragma once

#include "hptrain/invocation/run.h"

/* Runs the command in a worker that has joined its job. */
hp_status train_command(hp_ctx *c, hptrain_run *self);
