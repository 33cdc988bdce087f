/* The differentiable conversions between layouts, and from local tensors to DTensors. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* A differentiable redistribution, to a layout or with NULL to a plain tensor. A plain `x` counts
 * as replicated. */
hp_tensor builtin_redistribute(hp_ctx *c, hp_tensor x, const hp_layout *to);

/* The DTensor of the shape `whole` of which `local` is this worker's part. */
hp_tensor builtin_from_local(hp_ctx *c, hp_tensor local, const hp_layout *layout,
                             const shape *whole);
