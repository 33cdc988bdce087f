/* Widens a matrix in any of a GEMM's formats to float32, on the current GPU. */
#pragma once

#include "kernels/gpu/gemm_types.h"
#include "kernels/math/gemm.h"

/* `count` lines of `length` adjacent elements. Strides count elements, as a GEMM's do. */
typedef struct line_widening {
    gemm_format format;
    const void *from;
    float *to;
    int64_t from_stride;
    int64_t to_stride; /* what lies between two lines is overwritten, up to a whole quad */
    int64_t count;
    int64_t length;
} line_widening;

bool gpu_widen_lines(hp_ctx *c, const line_widening *a);

/* Whether lines consist of whole quads, each at a multiple of its size. */
static inline bool lines_are_aligned(const void *data, gemm_format format, int64_t stride,
                                     int64_t length) {
    size_t quad_bytes = QUAD * (format == GEMM_NATIVE ? sizeof(float) : sizeof(uint16_t));
    return (uintptr_t)data % quad_bytes == 0 && stride % QUAD == 0 && length % QUAD == 0;
}
