/* The user's hooks on a module: forward pre-hooks, forward hooks and backward hooks.
 *
 * For backward hooks the call's inputs and outputs each pass through an identity op, whose backward
 * rule runs the hooks when the gradients are complete. */
#pragma once

#include "nn/module.h"

/* Runs the forward pre-hooks or the forward hooks of `m` on `operands`, of which they may replace
 * the first `replaceable`. */
void module_hooks_run_forward(hp_ctx *c, hp_module *m, hp_hook_kind kind, hp_tensor *operands,
                              int64_t count, int64_t replaceable);

/* One call of a module that has backward hooks. It is reference-counted. */
typedef struct hooked_call hooked_call;

/* Passes those of `inputs` that need a gradient through the identity op. NULL after an error. */
hooked_call *module_hooks_wrap_inputs(hp_ctx *c, hp_module *m, hp_tensor *inputs, int count);

/* Passes those of `outputs` that need a gradient through the identity op. It releases `call`, which
 * may be NULL. */
void module_hooks_wrap_outputs(hp_ctx *c, hooked_call *call, hp_tensor *outputs, int count);
