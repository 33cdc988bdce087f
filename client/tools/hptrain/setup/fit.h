/* Makes a run fit in memory, in ways that change no bit. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it once the model is planned and wrapped. A run that is short of memory saves without a
 * snapshot. If that is not enough it recomputes its blocks, unless a flag says how to. If it still
 * does not fit, the error names the flags with which it would. Every worker calls it. */
hp_status fit_in_memory(hp_ctx *c, hptrain_run *self);

/* For a dry run of one worker that has this estimate: says so if the real run would recompute. */
void fit_foretell(hp_ctx *c, const hptrain_run *self, const hp_memory_estimate *estimate);
