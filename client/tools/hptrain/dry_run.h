/* --dry-run, which prints each rank's memory and traffic without training. */
#pragma once

#include "hptrain/invocation/run.h"

/* Plans for each rank of the mesh in turn, and prints what it would need. The run has its model. */
hp_status dry_run_print(hp_ctx *c, hptrain_run *self);
