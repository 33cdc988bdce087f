/* Transposition, a square of LANES by LANES at a time. */
#pragma once

#include "kernels/vector/vec.h"

/* The lanes of two vectors interleaved, from number `first` of each on. */
#define ZIP_1(first) (first), (first) + LANES
#define ZIP_2(first) ZIP_1(first), ZIP_1((first) + 1)
#define ZIP_4(first) ZIP_2(first), ZIP_2((first) + 2)
#if LANES == 16
#define ZIP(first) ZIP_4(first), ZIP_4((first) + 4)
#elif LANES == 8
#define ZIP ZIP_4
#else
#define ZIP ZIP_2
#endif

VEC_INLINE void transpose_registers(vec square[LANES]) {
#pragma GCC unroll 4
    for (int width = 1; width < LANES; width *= 2) {
        vec zipped[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP(0));
            zipped[2 * i + 1] =
                __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP(LANES / 2));
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = zipped[i];
    }
}

VEC_INLINE void transpose_square(float *to, int64_t to_stride, const float *from,
                                 int64_t from_stride) {
    vec square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] = vec_load(from + i * from_stride, LANES);
    transpose_registers(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        vec_store(to + i * to_stride, square[i], LANES);
}

/* Transposes `from`, which has `rows` and `columns`. Nothing beyond them is read or written. */
static inline void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                             int64_t rows, int64_t columns) {
    int64_t whole_rows = rows - rows % LANES;
    int64_t whole_columns = columns - columns % LANES;
    for (int64_t row = 0; row < whole_rows; row += LANES)
        for (int64_t column = 0; column < whole_columns; column += LANES)
            transpose_square(to + column * to_stride + row, to_stride,
                             from + row * from_stride + column, from_stride);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            to[column * to_stride + row] = from[row * from_stride + column];
}
