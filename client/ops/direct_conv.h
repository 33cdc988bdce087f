/* A convolution that does not unfold the image, and so saves no more than the image itself. */
#pragma once

#include "ops/window.h"

/* For an image and a weight that fit each other, in one group. */
bool direct_conv_suits(hp_ctx *c, hp_tensor x, hp_tensor weight, const window *w);
hp_tensor direct_conv_apply(hp_ctx *c, hp_tensor x, hp_tensor weight, const window *w);
