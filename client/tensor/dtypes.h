/* The kinds of dtypes, and type promotion. */
#pragma once

#include "common/dtype.h"
#include "hp/tensor.h"

/* The kinds of dtypes, in the order of promotion. */
typedef enum dtype_kind { KIND_BOOL, KIND_INTEGER, KIND_FLOATING, KIND_COMPLEX } dtype_kind;

static inline dtype_kind dtype_kind_of(hp_dtype dtype) {
    if (dtype == HP_BOOL)
        return KIND_BOOL;
    if (dtype == HP_COMPLEX64)
        return KIND_COMPLEX;
    return dtype < HP_COMPLEX64 ? KIND_FLOATING : KIND_INTEGER;
}

static inline bool dtype_is_differentiable(hp_dtype dtype) {
    return dtype_kind_of(dtype) >= KIND_FLOATING;
}

/* The dtype that kernels compute `dtype` in: float32, float64, complex64 or int64. */
static inline hp_dtype dtype_widened(hp_dtype dtype) {
    if (dtype == HP_BFLOAT16 || dtype == HP_FLOAT16)
        return HP_FLOAT32;
    return dtype_is_differentiable(dtype) ? dtype : HP_INT64;
}

/* Whether a user's number is an hp_dtype. If not, it records an error. */
bool dtype_check(hp_ctx *c, int64_t dtype);

#define NO_COMPLEX128 "float64 with complex64 would need complex128; cast one of them first"

/* As torch.promote_types, except that there is no complex128 to promote to. HP_NO_DTYPE yields
 * to anything. */
hp_dtype dtype_promote(hp_dtype a, hp_dtype b);
