/* Which matrices the GPU's GEMM and its widening can move in whole quads. */
#pragma once

#include "kernels/gpu/gemm_types.h"
#include "kernels/math/gemm.h"

/* Whether lines consist of whole quads, each at a multiple of its size. */
static inline bool lines_are_aligned(const void *data, gemm_format format, int64_t stride,
                                     int64_t length) {
    size_t quad_bytes = QUAD * (format == GEMM_NATIVE ? sizeof(float) : sizeof(uint16_t));
    return (uintptr_t)data % quad_bytes == 0 && stride % QUAD == 0 && length % QUAD == 0;
}
