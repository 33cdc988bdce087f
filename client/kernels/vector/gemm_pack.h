/* Packing: copies a block of a GEMM's operand, of any format and orientation, to float32 panels. */
#pragma once

#include "kernels/vector/widen.h"

/* A matrix cut into row-major panels of `width` columns, a multiple of LANES. */
typedef struct packed_panels {
    float *data;
    int64_t width;
    int64_t stride; /* between panels */
} packed_panels;

enum { PACK_LINES_AHEAD = 4 }; /* how far ahead of the copy a row-major matrix is prefetched */

VEC_INLINE void pack_rows(packed_panels to, matrix_lines from, gemm_format format) {
    for (int64_t row = 0; row < from.count; row++) {
        const char *line = from.first + row * from.stride;
        const char *coming =
            from.first + min_i64(row + PACK_LINES_AHEAD, from.count - 1) * from.stride;
        float *panel = to.data + row * to.width;
        for (int64_t column = 0, within = 0; column < from.length; column += LANES) {
            __builtin_prefetch(coming + format_bytes(format, column));
            vec_store(panel + within,
                      widen(line, from.skipped + column, from.length - column, format), LANES);
            within += LANES;
            if (within == to.width) {
                within = 0;
                panel += to.stride;
            }
        }
    }
}

VEC_INLINE void pack_columns(packed_panels to, matrix_lines from, gemm_format format) {
    for (int64_t column = 0; column < from.count; column += LANES) {
        float *panel = to.data + column / to.width * to.stride + column % to.width;
        for (int64_t row = 0; row < from.length; row += LANES) {
            vec square[LANES];
            widen_transposed(square, &from, column, row, format);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                vec_store(panel + (row + i) * to.width, square[i], LANES);
        }
    }
}

/* It writes whole vectors, and of a column-major matrix whole squares of LANES rows. */
static __attribute__((noinline)) void pack_block(packed_panels to, strided_matrix from,
                                                 int64_t rows, int64_t columns) {
    matrix_lines lines = lines_of(from, rows, columns);
    if (from.column_stride == 1)
        WITH_FORMAT(from.format, pack_rows, to, lines);
    else
        WITH_FORMAT(from.format, pack_columns, to, lines);
}
