/* What reductions, and other ops that work along some dimensions, share. */
#pragma once

#include "autograd/dispatch/dispatch.h"

/* A tensor seen as [outer, length, inner], where `length` spans the chosen dimensions. */
typedef struct reduction_view {
    tensor *values; /* row-major in that order; the caller releases it */
    int64_t outer;
    int64_t length;
    int64_t inner;
} reduction_view;

/* Views `t` with the dimensions `over` together. It copies only if it must: for the dtype or
 * strides, or because those dimensions are apart. The others keep their order. */
bool reduction_view_create(hp_ctx *c, tensor *t, dimension_set over, hp_dtype dtype,
                           reduction_view *out);

/* The shape without the dimensions `over`, or with `keep` (PyTorch's keepdim) with size 1 in
 * them. */
shape reduction_result_shape(const shape *of, dimension_set over, bool keep);

typedef struct reduction_attributes {
    dimension_set over;
    bool keep;
} reduction_attributes;

/* Checks the arguments of a public reduction. After an error, call op_abandon. */
bool reduction_read(hp_ctx *c, const char *op_name, hp_tensor x, const int64_t *dimensions,
                    int64_t count, reduction_attributes *out);

/* Checks one dimension of `x`, which must not be a scalar. After an error, call op_abandon. */
bool reduction_read_dimension(hp_ctx *c, const char *op_name, hp_tensor x, int64_t given, int *out);

/* Gives the result of a reduction, or its gradient, the reduced dimensions back with size 1. */
hp_tensor reduction_unsqueeze(hp_ctx *c, hp_tensor reduced, const shape *original,
                              dimension_set over);

/* Defines the public function of an op whose attributes are reduction_attributes. */
#define REDUCTION_EXPORT(name)                                                            \
    hp_tensor hp_##name(hp_ctx *c, hp_tensor x, const int64_t *dimensions, int64_t count, \
                        bool keep) {                                                      \
        reduction_attributes how = {.keep = keep};                                        \
        if (!reduction_read(c, #name, x, dimensions, count, &how))                        \
            return op_abandon(c);                                                         \
        return op_apply(c, &name##_op, &how, &x, 1);                                      \
    }
