/* Applies the flags that save memory, and prints what a run will need. */
#pragma once

#include <hp/hp.h>

#include "hptrain/settings.h"

/* Wraps the modules that match `blocks`. */
hp_status memory_wrap_blocks(hp_ctx *c, const settings *s, hp_module *model, const char *blocks,
                             const hp_training_plan *plan);

/* Prints a table on standard output. */
hp_status memory_print_estimates(hp_ctx *c, hp_training_plan plan);
