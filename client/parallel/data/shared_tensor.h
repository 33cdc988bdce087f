/* Tensors that a worker's neighbours can read where they are. */
#pragma once

#include "tensor/tensor.h"

/* Zeros in the worker's shared memory; or in its own, if it has no neighbours or no room there. */
tensor *shared_tensor_create(hp_ctx *c, hp_dtype dtype, const shape *of);
