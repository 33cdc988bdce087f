/* Sums over dimensions, with which the engine also undoes broadcasting. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* The sum of `x` over some dimensions in `dtype`, which may be narrower or wider than that of `x`.
 * `keep` is PyTorch's keepdim. */
hp_tensor builtin_sum(hp_ctx *c, hp_tensor x, dimension_set over, bool keep, hp_dtype dtype);

/* Undoes broadcasting and promotion: sums and converts a gradient to fit its input. */
hp_tensor builtin_fit_gradient(hp_ctx *c, hp_tensor grad, const spec *input);
