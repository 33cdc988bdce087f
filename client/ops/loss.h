/* What the losses share. */
#pragma once

#include "autograd/dispatch/dispatch.h"

bool loss_read_options(hp_ctx *c, const hp_loss_options *given, hp_loss_options *out);

/* Applies an hp_loss_reduction to the losses, of which `count` are in a mean. */
hp_tensor loss_reduce(hp_ctx *c, hp_tensor losses, int64_t reduction, int64_t count);
