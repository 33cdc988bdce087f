/* Broadcasting as a view, as Tensor.expand. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* hp_expand, for a shape that has been read already. */
hp_tensor builtin_expand(hp_ctx *c, hp_tensor x, const shape *to);
