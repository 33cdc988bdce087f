/* Makes a run fit in memory, in ways that change no bit. */
#pragma once

#include "hptrain/invocation/run.h"

/* Call it once the model is planned and wrapped. A run that is short of memory saves without a
 * snapshot. If that is not enough it recomputes its blocks, unless a flag says how to. If it still
 * does not fit, the error names the flags with which it would. Every worker calls it. */
hp_status fit_in_memory(hp_ctx *c, hptrain_run *self);

/* What a rank with this estimate needs of a host that has all the run's workers. */
int64_t fit_share_of_host(const hptrain_run *self, const hp_memory_estimate *estimate);

/* For a dry run whose ranks' shares add up to `needed`: says so if the real run would recompute or
 * stop. Several workers are judged only by --memory-limit, as they may be meant for other hosts. */
void fit_foretell(hp_ctx *c, const hptrain_run *self, int64_t needed);
