/* Launches the widening of a matrix in any of a GEMM's formats to float32. */
#include "device/launch.h"
#include "kernels/gpu/line_alignment.h"
#include "kernels/math/row_format.h"

bool gpu_widen_lines(hp_ctx *c, const line_widening *a) {
    static const gpu_kernel WIDEN = {.source = "kernels/gpu/widen_lines.cl", .name = "widen_lines"};
    bool is_from_aligned = lines_are_aligned(a->from, a->format, a->from_stride, a->length);
    bool is_to_aligned = lines_are_aligned(a->to, GEMM_NATIVE, a->to_stride, a->to_stride);
    return gpu_launch(
        c, &WIDEN, gpu_grid_for(a->count * divide_up(a->length, QUAD), GEMM_THREADS), GEMM_THREADS,
        GPU_ARGUMENTS(gpu_buffer(a->to), gpu_buffer(a->from), gpu_i32((int32_t)a->format),
                      gpu_i64(a->count), gpu_i64(a->length), gpu_i64(a->to_stride),
                      gpu_i64(a->from_stride), gpu_i32(is_to_aligned), gpu_i32(is_from_aligned)));
}
