/* The arithmetic of batch norm. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* Each has an element for each channel. */
typedef struct channel_statistics {
    hp_tensor mean;
    hp_tensor variance;
} channel_statistics;

/* The inputs are x [batch, channels, ...], which is float32 or float64, and a weight and a bias
 * [channels], which may be NULL. Statistics that are NULL become the batch's own. */
hp_tensor channel_norm_apply(hp_ctx *c, const hp_tensor *inputs, double epsilon,
                             channel_statistics *statistics);
