/* What convolution and pooling share: a window that slides over the last two dimensions of [batch,
 * channels, height, width]. */
#pragma once

#include "autograd/dispatch/dispatch.h"
#include "kernels/nn/window.h"

/* Works out and checks a window of `size` on the image x. A stride of 0 in the options means
 * `usual_stride`. */
bool window_plan(hp_ctx *c, const shape *x, const int64_t size[WINDOW_AXES],
                 const int64_t usual_stride[WINDOW_AXES], const hp_window_options *options,
                 sliding_window *out);

/* im2col. It gives [batch, channels, taps, positions]: what each tap sees at each position of the
 * window, with zeros for padding. */
hp_tensor window_unfold(hp_ctx *c, hp_tensor x, const sliding_window *w);

/* The sharding rule of an op that works on each plane of an image alone. */
void window_shard(rule *r);
