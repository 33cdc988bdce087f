/* Tensor parallelism. */
#pragma once

#include "parallel/parallel.h"

/* Makes every parameter a DTensor on the plan's tp axis, divided as its module's mark says or else
 * replicated, and has the marked modules put their operands in the layouts that suit them. */
void split_apply(hp_ctx *c, const parallel_plan *plan, hp_module *model);
