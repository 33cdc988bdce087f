/* A module's backward hooks. The call's inputs and outputs each pass through an op that changes
 * nothing, and whose rule runs the hooks when their gradients are complete. */
#pragma once

#include "nn/module.h"

/* One call of a hooked module; a counted object. */
typedef struct hooked_call hooked_call;

/* Replaces those of `inputs` that need a gradient. NULL after an error. */
hooked_call *backward_hooks_enter(hp_ctx *c, hp_module *m, hp_tensor *inputs, int count);

/* Likewise for the outputs. It releases `call`, which may be NULL. */
void backward_hooks_leave(hp_ctx *c, hooked_call *call, hp_tensor *outputs, int count);
