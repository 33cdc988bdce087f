/* Internal forms of the few ops that the engine itself needs. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* sum += term, unseen by autograd but for the storage's version. */
void builtin_add_in_place(hp_ctx *c, tensor *sum, tensor *term);

/* What a handle holds; after an error, a scalar of no dtype. */
spec op_spec_of(hp_ctx *c, hp_tensor x);

/* False for a DTensor, and after an error. */
bool op_is_plain_tensor(hp_ctx *c, hp_tensor x);

hp_tensor builtin_full(hp_ctx *c, double value, const spec *like);
hp_tensor builtin_reshape(hp_ctx *c, hp_tensor x, const shape *to);
hp_tensor builtin_expand(hp_ctx *c, hp_tensor x, const shape *to);

/* The sum in `dtype`, which may be narrower or wider than that of `x`. */
hp_tensor builtin_sum(hp_ctx *c, hp_tensor x, dimension_set over, bool keep, hp_dtype dtype);

/* Undoes broadcasting and promotion: sums and converts a gradient to fit its input. */
hp_tensor builtin_fit_gradient(hp_ctx *c, hp_tensor grad, const spec *input);
