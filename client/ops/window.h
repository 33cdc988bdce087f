/* A window that slides over the last two dimensions of [batch, channels, height, width]. */
#pragma once

#include "autograd/dispatch/dispatch.h"

enum { WINDOW_AXES = 2 };

/* Each pair is for height and then width. */
typedef struct window {
    int64_t size[WINDOW_AXES];
    int64_t stride[WINDOW_AXES];
    int64_t dilation[WINDOW_AXES];
    int64_t before[WINDOW_AXES]; /* padding */
    int64_t image[WINDOW_AXES];
    int64_t places[WINDOW_AXES]; /* where the window stops */
} window;

/* Works out and checks a window of `size` on the image x. A stride of 0 in the options means
 * `usual_stride`. */
bool window_plan(hp_ctx *c, const shape *x, const int64_t size[WINDOW_AXES],
                 const int64_t usual_stride[WINDOW_AXES], const hp_window_options *options,
                 window *out);

/* [batch, channels, taps, places]: what each tap sees at each place, with zeros for padding. */
hp_tensor window_unfold(hp_ctx *c, hp_tensor x, const window *w);

/* The convolution of x with a weight that fits it, as a product with the unfolded image. */
hp_tensor window_convolve(hp_ctx *c, hp_tensor x, hp_tensor weight, const window *w,
                          int64_t groups);

/* The sharding rule of an op that works on each plane of an image alone. */
void window_shard(rule *r);
