/* hptrain's training loop. */
#pragma once

#include "hptrain/invocation/run.h"

/* Trains a run whose settings are complete, from its checkpoint if it has one, and saves it. */
hp_status loop_run(hp_ctx *c, hptrain_run *self);
