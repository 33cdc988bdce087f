/* The rotary embedding in one pass, for plain tensors and angles that need no gradient. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* x is [..., 2 * pairs], computed in float32. The others are float32 [..., pairs], and broadcast.
 */
hp_tensor turn_pairs(hp_ctx *c, hp_tensor x, hp_tensor cosines, hp_tensor sines);
