/* What --dry-run shows of the data, beside the counts and the split that every run logs. */
#pragma once

#include "hptrain/invocation/run.h"

/* Prints the records' lengths, and the first sample with what trains marked, on standard error. */
hp_status data_preview_print(hp_ctx *c, const hptrain_run *self);
