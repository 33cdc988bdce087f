/* hptrain's flags for saving memory. */
#pragma once

#include "hptrain/invocation/run.h"

/* Applies --swap, --recompute and --activation-budget to the model's blocks. */
hp_status memory_wrap_blocks(hp_ctx *c, const hptrain_run *self, bool reports_choice);
