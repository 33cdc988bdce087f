/* A new shape for the same elements, as torch.reshape. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* hp_reshape, for a shape that has been read already. */
hp_tensor builtin_reshape(hp_ctx *c, hp_tensor x, const shape *to);
