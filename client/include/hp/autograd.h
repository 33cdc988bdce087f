/* Gradients. */
#pragma once

#include "hp/base.h"

HP_API bool hp_requires_grad(hp_ctx *c, hp_tensor t);

/* Only a floating or complex leaf can be set. */
HP_API hp_status hp_set_requires_grad(hp_ctx *c, hp_tensor t, bool required);

/* The gradient that backward has accumulated, or NULL if there is none. */
HP_API hp_tensor hp_grad(hp_ctx *c, hp_tensor t);

/* Turns the recording of ops on or off, and returns what it was. A module call or other callback
 * cannot change it for its caller. */
HP_API bool hp_set_grad_enabled(hp_ctx *c, bool enabled);

/* Adds the gradient of the one-element `loss` to every leaf that requires one, and frees the
 * graph's saved tensors. */
HP_API hp_status hp_backward(hp_ctx *c, hp_tensor loss);
