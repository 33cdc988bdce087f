/* Tells GPU kernels that take several dtypes how an array's elements are stored. */
#pragma once

#include "common/dtype.h"
#include "hp/tensor.h"
#include "kernels/gpu/element_types.h"

/* The ELEMENT_ constant of a dtype; ELEMENT_NONE for those that kernels cannot compute with. */
static inline int32_t element_of(hp_dtype dtype) {
    static const int32_t ELEMENTS[HP_BOOL + 1] = {
        [HP_FLOAT32] = ELEMENT_FLOAT32, [HP_BFLOAT16] = ELEMENT_BFLOAT16,
        [HP_FLOAT16] = ELEMENT_FLOAT16, [HP_INT64] = ELEMENT_INT64,
        [HP_INT32] = ELEMENT_INT32,     [HP_UINT8] = ELEMENT_UINT8,
        [HP_BOOL] = ELEMENT_BOOL};
    return ELEMENTS[dtype];
}

/* Whether quad.cl can load and store the array at a device address, which may be NULL. */
static inline bool is_aligned_for_quads(const void *address, hp_dtype dtype) {
    return (uintptr_t)address % (QUAD * dtype_size(dtype)) == 0;
}
