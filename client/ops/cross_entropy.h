/* What cross-entropy shares with linear_cross_entropy, which has the head fused in. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "kernels/nn/softmax.h"

/* For a kernel: turns this worker's partials, in `own`, into the losses and the statistics of all
 * classes, which the mesh axes `over` shard, if any. Three numbers travel for each row, and every
 * member gets the same bits. */
bool cross_entropy_combine(hp_ctx *c, cross_entropy_arguments own, hp_dtype dtype,
                           const op_call *call, axis_set over);

/* The target that counts for nothing. */
int64_t cross_entropy_ignore_index(const hp_loss_options *options);

/* Applies the options' reduction to the losses. A mean is over the targets that count. */
hp_tensor cross_entropy_reduce(hp_ctx *c, hp_tensor losses, hp_tensor targets,
                               const hp_loss_options *options);
