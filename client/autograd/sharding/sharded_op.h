/* Runs an op on DTensors. It is inferred and recorded on the whole tensors, and computed on the
 * local ones, after the inputs are redistributed to the layouts that its sharding rule allows. */
#pragma once

#include "autograd/op/launch.h"

/* The one mesh of a call's DTensors. NULL after an error, as when a plain tensor that is no scalar
 * is among them. */
hp_mesh *sharded_op_find_mesh(hp_ctx *c, tensor *const *inputs, int count);

/* Sharding propagation, after `infer`: gives the outputs their layouts, and fills the call's
 * `needed_layouts`. */
bool sharded_op_propagate(hp_ctx *c, op_call *call);

/* Redistributes the inputs, and launches the kernel on this worker's parts. */
bool sharded_op_launch(hp_ctx *c, const op_call *call, const device *where);

/* Computes the inferred outputs of any call, on DTensors or on plain tensors. `where` is NULL after
 * an error. */
static inline bool op_compute(hp_ctx *c, const op_call *call, const device *where) {
    if (!where)
        return false;
    bool has_parts =
        call->output_count > 0 && call->outputs[0]->layout && !call->outputs[0]->storage;
    return has_parts ? sharded_op_launch(c, call, where) : op_launch(c, call, where);
}
