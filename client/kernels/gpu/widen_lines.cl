/* Widens the lines of a matrix to float32, with a thread for each quad. */
#include "kernels/gpu/gemm_types.h"
#include "kernels/gpu/widen.cl"

KERNEL(GEMM_THREADS)
widen_lines(BUFFER(to), READ_ONLY(from), int format, int64_t count, int64_t length,
            int64_t to_stride, int64_t from_stride, int is_to_aligned, int is_from_aligned) {
    BIND(float, to);
    BIND(const char, from);
    int64_t quad = (int64_t)block_x() * GEMM_THREADS + thread_index();
    int64_t line_quads = (length + QUAD - 1) / QUAD;
    int64_t line = quad / line_quads;
    int64_t first = (quad - line * line_quads) * QUAD;
    if (line >= count)
        return;
    int elements = (int)min_i64(length - first, QUAD);
    raw_quad raw = fetch_quad(locate(from, format, line * from_stride + first), format,
                              is_from_aligned, elements);
    float4 values = widen_quad(raw, format, is_from_aligned);
    to += line * to_stride + first;
    if (is_to_aligned) {
        *(GLOBAL float4 *)to = values;
        return;
    }
    for (int i = 0; i < elements; i++)
        to[i] = element_of_quad(values, i);
}
