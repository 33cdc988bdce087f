/* `hptrain tokenize`, which prints the tokens that training would see. */
#pragma once

#include "hptrain/invocation/run.h"

/* Runs the command in a worker that has joined its job. */
hp_status tokenize_command(hp_ctx *c, hptrain_run *self);
