/* Launches an op's kernel on plain tensors, unseen by autograd. */
#pragma once

#include "autograd/op/op.h"

/* The device of a call's outputs: meta if any input is there, or if the mode computes nothing. */
const device *op_device(const hp_ctx *c, const op_call *call);

/* Allocates the inferred outputs on `where`, unless they are views, and runs the kernel. */
bool op_launch(hp_ctx *c, const op_call *call, const device *where);
