/* A tensor of one value, as torch.full. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* A tensor with the dtype, shape and layout of `like`, in which every element is `value`. */
hp_tensor builtin_full(hp_ctx *c, double value, const spec *like);
