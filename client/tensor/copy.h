/* Copies, fills and maps tensors, unseen by autograd. */
#pragma once

#include "kernels/map.h"
#include "tensor/tensor.h"

/* Fills `out` by running an op's loop for `dtype` over inputs that broadcast to it. On meta there
 * is nothing to fill, and otherwise an input on meta is an error. DTensors must all be alike, and
 * then it works on their local parts. Inputs are on the device of `out`, or are host scalars. */
void tensor_map(hp_ctx *c, const elementwise_loops *loops, hp_dtype dtype, const tensor *out,
                tensor *const *inputs, int input_count);

/* Copies `from`, which broadcasts to `to` and is converted to its dtype. The two may be on
 * different devices. */
void tensor_copy(hp_ctx *c, const tensor *to, const tensor *from);

/* As tensor_copy. If `to` is all of an integer or bool storage on a GPU and the host has the
 * values, it also gets a mirror of them, so no kernel may write to it afterwards. */
void tensor_copy_mirrored(hp_ctx *c, const tensor *to, const tensor *from);

/* Sets every element to `value`, converted to the tensor's dtype. */
void tensor_fill(hp_ctx *c, const tensor *t, double value);

/* A row-major copy in `dtype`. */
tensor *tensor_clone(hp_ctx *c, const tensor *t, hp_dtype dtype);

/* As Tensor.contiguous: tensor_clone, or another reference to `t` if it is row-major in `dtype`
 * already, and not compact. It is for reading, and keeps a mirror. */
tensor *tensor_dense(hp_ctx *c, tensor *t, hp_dtype dtype);

/* The tensor behind `t`, if a caller's buffer fits it. NULL after an error, and if there is nothing
 * to move. */
const tensor *tensor_check_transfer(hp_ctx *c, hp_tensor t, const void *data, hp_dtype dtype,
                                    int64_t count);

/* A row-major tensor on the stack, over a caller's memory. It lasts as long as *holder, and is not
 * released. */
tensor tensor_over(storage *holder, const void *data, hp_dtype dtype, const shape *of);
