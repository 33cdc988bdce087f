/* Ops on DTensors. An op is inferred and recorded on the whole tensors, and computed on the local
 * ones. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* The one mesh of a call's DTensors. NULL after an error, as when a plain tensor that is no scalar
 * is among them. */
hp_mesh *sharded_find_mesh(hp_ctx *c, tensor *const *inputs, int count);

/* After infer: gives the outputs their layouts, and fills the call's `needed_layouts`. */
bool sharded_plan(hp_ctx *c, op_call *call);

/* As op_compute. */
bool sharded_compute(hp_ctx *c, const op_call *call, const device *where);

/* A differentiable redistribution, to a layout or with NULL to a plain tensor. A plain `x` counts
 * as replicated. */
hp_tensor builtin_redistribute(hp_ctx *c, hp_tensor x, const hp_layout *to);

hp_tensor builtin_from_local(hp_ctx *c, hp_tensor local, const hp_layout *layout,
                             const shape *whole);

/* The local parts of `inputs` in `layouts`, which has NULL for what passes through. `of_gradients`
 * may be NULL; see hp_local_map_options. */
void sharded_take_parts(hp_ctx *c, const hp_tensor *inputs, int count,
                        const hp_layout *const *layouts, const hp_layout *const *of_gradients,
                        hp_tensor *parts);

/* For a user's op with a rule: calls `function` on local parts, in the layouts that the rule
 * allows. */
void sharded_call_by_labels(hp_ctx *c, const char *labels, const hp_callback *function,
                            const hp_tensor *inputs, int input_count, hp_tensor *outputs,
                            int output_count);
