/* What the losses share: their options, and the reduction to a mean or a sum. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* Copies and checks a caller's options, which may be NULL. */
bool loss_read_options(hp_ctx *c, const hp_loss_options *given, hp_loss_options *out);

/* Applies an hp_loss_reduction to the losses, of which `count` are in a mean. */
hp_tensor loss_reduce(hp_ctx *c, hp_tensor losses, int64_t reduction, int64_t count);
