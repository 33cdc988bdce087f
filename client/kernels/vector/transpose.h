/* Transposition, of a square of LANES by LANES floats in registers. */
#pragma once

#include "kernels/vector/vec.h"

/* A list of f(lane, odd) for every lane. */
#define EACH_OF_4(f, first, odd) \
    f(first, odd), f((first) + 1, odd), f((first) + 2, odd), f((first) + 3, odd)
#define EACH_OF_8(f, first, odd) EACH_OF_4(f, first, odd), EACH_OF_4(f, (first) + 4, odd)
#if LANES == 16
#define EACH_LANE(f, odd) EACH_OF_8(f, 0, odd), EACH_OF_8(f, 8, odd)
#elif LANES == 8
#define EACH_LANE(f, odd) EACH_OF_8(f, 0, odd)
#else
#define EACH_LANE(f, odd) EACH_OF_4(f, 0, odd)
#endif

/* Two shuffles that take the even or the odd items of two vectors, and are one instruction in every
 * family. The items are the floats within each quad of four lanes, or the quads themselves. */
#define UNZIP_FLOATS(lane, odd) ((lane) / 4 * 4 + (lane) % 2 * 2 + (odd) + (lane) % 4 / 2 * LANES)
#define UNZIP_QUADS(lane, odd) ((lane) / 4 * 8 + (odd)*4 + (lane) % 4)

/* Transposes the 4 by 4 floats that each quad has in four vectors. */
VEC_INLINE void transpose_within_quads(vec x[4]) {
#pragma GCC unroll 2
    for (int round = 0; round < 2; round++) {
        vec first = x[0];
        vec second = x[1];
        vec third = x[2];
        x[0] = __builtin_shufflevector(first, second, EACH_LANE(UNZIP_FLOATS, 0));
        x[1] = __builtin_shufflevector(third, x[3], EACH_LANE(UNZIP_FLOATS, 0));
        x[2] = __builtin_shufflevector(first, second, EACH_LANE(UNZIP_FLOATS, 1));
        x[3] = __builtin_shufflevector(third, x[3], EACH_LANE(UNZIP_FLOATS, 1));
    }
}

VEC_INLINE void transpose_registers(vec square[LANES]) {
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 4)
        transpose_within_quads(square + i);
#pragma GCC unroll 2
    for (int width = 4; width < LANES; width *= 2) {
        vec unzipped[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            const vec *from = square + i / 4 * 8 + i % 4;
            unzipped[i] = __builtin_shufflevector(from[0], from[4], EACH_LANE(UNZIP_QUADS, 0));
            unzipped[i + LANES / 2] =
                __builtin_shufflevector(from[0], from[4], EACH_LANE(UNZIP_QUADS, 1));
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = unzipped[i];
    }
}
