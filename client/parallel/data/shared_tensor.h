/* Tensors in shared memory, which the workers of a shared-memory domain read in place. */
#pragma once

#include "tensor/tensor.h"

/* Zeros in the worker's shared-memory segment; or in private memory, if it has no segment or that
 * is full. */
tensor *shared_tensor_create(hp_ctx *c, hp_dtype dtype, const shape *of);
