/* Loads of a GEMM's operands, which widen each of their formats to float32 without rounding. */
#pragma once

#include "common/half.h"
#include "kernels/math/gemm_tile.h"
#include "kernels/math/quantize.h"
#include "kernels/vector/transpose.h"

enum { CACHE_LINE = 64 };

/* Calls an inlined function with the format as its last argument, a constant. */
#define WITH_FORMAT(format, function, ...)        \
    do {                                          \
        if ((format) == GEMM_NATIVE)              \
            function(__VA_ARGS__, GEMM_NATIVE);   \
        else if ((format) == GEMM_BFLOAT16)       \
            function(__VA_ARGS__, GEMM_BFLOAT16); \
        else if ((format) == GEMM_FLOAT16)        \
            function(__VA_ARGS__, GEMM_FLOAT16);  \
        else if ((format) == GEMM_Q8_0)           \
            function(__VA_ARGS__, GEMM_Q8_0);     \
        else                                      \
            function(__VA_ARGS__, GEMM_Q4_0);     \
    } while (0)

/* The offset in bytes of the element number `index`, or of its block. */
VEC_INLINE int64_t format_bytes(gemm_format format, int64_t index) {
    if (format == GEMM_NATIVE)
        return index * (int64_t)sizeof(float);
    if (format == GEMM_BFLOAT16 || format == GEMM_FLOAT16)
        return index * (int64_t)sizeof(uint16_t);
    return (int64_t)((uint64_t)index / QUANTIZED_BLOCK *
                     (format == GEMM_Q8_0 ? sizeof(q8_0_block) : sizeof(q4_0_block)));
}

#if !defined(PORTABLE) && LANES == 16
#define NATIVE_WIDEN_BYTES(from) _mm512_cvtepi8_epi32(_mm_loadu_si128(from))
#define NATIVE_WIDEN_HALVES(from) _mm512_cvtepu16_epi32(_mm256_loadu_si256(from))
#define NATIVE_WIDEN_FLOAT16(from) _mm512_cvtph_ps(_mm256_loadu_si256(from))
#define NATIVE_SPREAD_FLOAT16(x) _mm512_cvtph_ps(_mm256_set1_epi16((int16_t)(x)))
#elif !defined(PORTABLE) && LANES == 8
#define NATIVE_WIDEN_BYTES(from) _mm256_cvtepi8_epi32(_mm_loadl_epi64(from))
#define NATIVE_WIDEN_HALVES(from) _mm256_cvtepu16_epi32(_mm_loadu_si128(from))
#define NATIVE_WIDEN_FLOAT16(from) _mm256_cvtph_ps(_mm_loadu_si128(from))
#define NATIVE_SPREAD_FLOAT16(x) _mm256_cvtph_ps(_mm_set1_epi16((int16_t)(x)))
#endif

/* LANES signed bytes. */
VEC_INLINE ivec widen_bytes(const void *from) {
#ifdef NATIVE_WIDEN_BYTES
    return (ivec)NATIVE_WIDEN_BYTES(from);
#else
    int8_t __attribute__((vector_size(LANES))) bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, ivec);
#endif
}

/* LANES elements of bfloat16 or float16. */
VEC_INLINE vec widen_halves(const void *from, gemm_format format) {
#ifdef NATIVE_WIDEN_HALVES
    return format == GEMM_FLOAT16 ? (vec)NATIVE_WIDEN_FLOAT16(from)
                                  : (vec)((uvec)NATIVE_WIDEN_HALVES(from) << 16);
#else
    uint16_t __attribute__((vector_size(LANES * sizeof(uint16_t)))) halves;
    memcpy(&halves, from, sizeof halves);
    vec wide = (vec)(__builtin_convertvector(halves, uvec) << 16);
    for (int lane = 0; format == GEMM_FLOAT16 && lane < LANES; lane++)
        wide[lane] = float16_to_float(halves[lane]);
    return wide;
#endif
}

/* A block's scale in every lane. */
VEC_INLINE vec widen_scale(uint16_t scale) {
#ifdef NATIVE_SPREAD_FLOAT16
    return NATIVE_SPREAD_FLOAT16(scale);
#else
    return vec_of(float16_to_float(scale));
#endif
}

/* Loads `count` elements of a row or column that begins at `line`, from number `index` on, which is
 * a multiple of LANES. The other lanes are zeros, or further elements of the same block. */
VEC_INLINE vec widen(const char *line, int64_t index, int64_t count, gemm_format format) {
    const void *from = line + format_bytes(format, index);
    int within = (int)((uint64_t)index % QUANTIZED_BLOCK);
    if (format == GEMM_NATIVE)
        return vec_load(from, count);
    if (format == GEMM_Q8_0) {
        const q8_0_block *block = from;
        return __builtin_convertvector(widen_bytes(block->values + within), vec) *
               widen_scale(block->scale);
    }
    if (format == GEMM_Q4_0) {
        enum { HALF = QUANTIZED_BLOCK / 2 };
        const q4_0_block *block = from;
        ivec nibbles = widen_bytes(block->nibbles + within % HALF) >> (within / HALF * 4) & 15;
        return __builtin_convertvector(nibbles - 8, vec) * widen_scale(block->scale);
    }
    if (__builtin_expect(count >= LANES, true))
        return widen_halves(from, format);
    uint16_t part[LANES] = {0};
    memcpy(part, from, (size_t)count * sizeof *part);
    return widen_halves(part, format);
}

/* A matrix as it lies in memory: lines of adjacent elements, which are its rows or its columns. */
typedef struct matrix_lines {
    const char *first;
    int64_t stride;  /* in bytes */
    int64_t skipped; /* the elements between a line's address and its first element, in a block */
    int64_t count;
    int64_t length;
} matrix_lines;

VEC_INLINE matrix_lines lines_of(strided_matrix m, int64_t rows, int64_t columns) {
    bool is_by_rows = m.column_stride == 1;
    return (matrix_lines){.first = (const char *)m.data + format_bytes(m.format, m.first),
                          .stride =
                              format_bytes(m.format, is_by_rows ? m.row_stride : m.column_stride),
                          .skipped = gemm_is_in_blocks(m.format) ? m.first % QUANTIZED_BLOCK : 0,
                          .count = is_by_rows ? rows : columns,
                          .length = is_by_rows ? columns : rows};
}

/* Loads a vector from each of LANES lines, from `line` and `index` on, and transposes them. Lines
 * past the last are read as copies of it. */
VEC_INLINE void widen_transposed(vec square[LANES], const matrix_lines *m, int64_t line,
                                 int64_t index, gemm_format format) {
    const char *from = m->first + line * m->stride;
    if (__builtin_expect(line + LANES <= m->count && index + LANES <= m->length, true)) {
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = widen(from + i * m->stride, m->skipped + index, LANES, format);
    } else {
        vec edge[LANES];
#pragma GCC unroll 1
        for (int i = 0; i < LANES; i++)
            edge[i] = widen(from + min_i64(i, m->count - line - 1) * m->stride, m->skipped + index,
                            m->length - index, format);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = edge[i];
    }
    transpose_registers(square);
}
