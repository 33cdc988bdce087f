/* hptrain's flags for saving memory. */
#pragma once

#include "hptrain/invocation/run.h"

/* Applies --swap, --recompute and --activation-budget to the model's blocks. */
hp_status memory_wrap_blocks(hp_ctx *c, const hptrain_run *self, bool reports_choice);

/* Fails if the run does not fit. If it fits only without a checkpoint's snapshot, saves are set to
 * take none. */
hp_status memory_check_fits(hp_ctx *c, hptrain_run *self);
