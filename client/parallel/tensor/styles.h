/* Tensor parallelism, as in Megatron-LM. */
#pragma once

#include "parallel/plan/plan.h"

/* Makes every parameter a DTensor on the plan's tp axis, sharded as its module's style says or else
 * replicated. Gives each module with a style a forward hook that redistributes its input and
 * output. */
void parallel_styles_apply(hp_ctx *c, const parallel_plan *plan, hp_module *model);
