/* What the ops that work along some dimensions share. */
#pragma once

#include "autograd/op.h"

/* A tensor seen as [outer, length, inner], where `length` spans the chosen dimensions. */
typedef struct fold {
    tensor *values; /* row-major in that order; the caller releases it */
    int64_t outer;
    int64_t length;
    int64_t inner;
} fold;

/* It copies only if it must: for the dtype or strides, or to bring the dimensions together. The
 * other dimensions keep their order. */
bool fold_tensor(hp_ctx *c, tensor *t, dimension_set over, hp_dtype dtype, fold *out);

/* The shape without those dimensions, or with `keep`, with size 1 in them. */
shape fold_shape(const shape *of, dimension_set over, bool keep);

/* Gives the result of a reduction, or its gradient, the reduced dimensions back with size 1. */
hp_tensor fold_restore(hp_ctx *c, hp_tensor reduced, const shape *original, dimension_set over);
