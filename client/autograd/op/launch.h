/* Launches an op's kernel on plain tensors, unseen by autograd. */
#pragma once

#include "autograd/op/op.h"

/* The input whose device an op takes: the first that is no host scalar, or else one that is. NULL
 * if there are no inputs. */
const tensor *op_leading_input(const op_call *call);

/* The device of a call's outputs: that of its inputs, or the default one if it has none. It is meta
 * if any input is there, or if the mode computes nothing. NULL after an error if they differ. */
const device *op_device(hp_ctx *c, const op_call *call);

/* Allocates the inferred outputs on `where`, unless they are views, and runs the kernel. */
bool op_launch(hp_ctx *c, const op_call *call, const device *where);
