/* Reads the formats of kernels/math/gemm_format.h, four adjacent elements at a time: a quad.
 *
 * Fetching and widening are separate, so that a kernel can do other work while the loads are on
 * their way. An index counts elements, as a GEMM's strides do. */
#pragma once

#include "kernels/gpu/element_types.h"
#include "kernels/math/gemm_format.h"

/* Where an element lies: its address, or that of its block and its place in that. */
typedef struct element_cursor {
    GLOBAL const char *address;
    uint32_t within;
} element_cursor;

DEVICE bool is_in_blocks(int format) {
    return format == GEMM_Q8_0 || format == GEMM_Q4_0;
}

DEVICE element_cursor locate(GLOBAL const char *data, int format, int64_t index) {
    element_cursor at;
    if (is_in_blocks(format)) {
        int bytes = format == GEMM_Q8_0 ? sizeof(q8_0_block) : sizeof(q4_0_block);
        at.address = data + (uint64_t)index / QUANTIZED_BLOCK * bytes;
        at.within = (uint32_t)index % QUANTIZED_BLOCK;
    } else {
        at.address = data + index * (format == GEMM_NATIVE ? sizeof(float) : sizeof(uint16_t));
        at.within = 0;
    }
    return at;
}

DEVICE element_cursor advance(element_cursor at, int format, int64_t elements) {
    return locate(at.address, format, at.within + elements);
}

/* A quad as it was fetched, in a form that only widen_quad knows. */
typedef uint4 raw_quad;

/* Four integers of a block, which is aligned to only two bytes, and its scale. */
DEVICE raw_quad fetch_from_block(GLOBAL const uint16_t *scale, GLOBAL const void *integers,
                                 uint32_t shift) {
    GLOBAL const uint16_t *pairs = (GLOBAL const uint16_t *)integers;
    return make_uint4(pairs[0], pairs[1], *scale, shift);
}

/* Fetches up to `count` elements, each with a load of its own. */
DEVICE raw_quad fetch_singly(GLOBAL const char *address, int format, int count) {
    if (format == GEMM_NATIVE) {
        GLOBAL const uint32_t *x = (GLOBAL const uint32_t *)address;
        return make_uint4(x[0], count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, count > 3 ? x[3] : 0);
    }
    GLOBAL const uint16_t *x = (GLOBAL const uint16_t *)address;
    return make_uint4(x[0], count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, count > 3 ? x[3] : 0);
}

/* Fetches a quad where `count` elements exist, at least one. If it `is_aligned`, all of it may be
 * read, and its address is a multiple of its size. In a block it begins at a multiple of QUAD. */
DEVICE raw_quad fetch_quad(element_cursor at, int format, bool is_aligned, int count) {
    if (format == GEMM_Q8_0) {
        GLOBAL const q8_0_block *block = (GLOBAL const q8_0_block *)at.address;
        return fetch_from_block(&block->scale, block->values + at.within, 0);
    }
    if (format == GEMM_Q4_0) {
        GLOBAL const q4_0_block *block = (GLOBAL const q4_0_block *)at.address;
        return fetch_from_block(&block->scale, block->nibbles + at.within % (QUANTIZED_BLOCK / 2),
                                at.within < QUANTIZED_BLOCK / 2 ? 0 : 4);
    }
    if (!is_aligned)
        return fetch_singly(at.address, format, count);
    if (format == GEMM_NATIVE)
        return *(GLOBAL const uint4 *)at.address;
    uint2 pairs = *(GLOBAL const uint2 *)at.address;
    return make_uint4(pairs.x, pairs.y, 0, 0);
}

/* `x - bias` as a float, for an x below 2^23. A conversion would be several times slower. */
DEVICE float unbias(uint32_t x, float bias) {
    return float_from_bits(float_to_bits(0x1p23F) | x) - (0x1p23F + bias);
}

DEVICE float4 widen_integers(raw_quad raw, int format) {
    bool is_q8 = format == GEMM_Q8_0;
    uint32_t bytes = raw.x | raw.y << 16;
    uint32_t biased = is_q8 ? bytes ^ 0x80808080U : bytes >> raw.w & 0x0F0F0F0FU;
    float bias = is_q8 ? 128.0F : 8.0F;
    float scale = float16_to_float((uint16_t)raw.z);
    return make_float4(
        unbias(biased & 0xFF, bias) * scale, unbias(biased >> 8 & 0xFF, bias) * scale,
        unbias(biased >> 16 & 0xFF, bias) * scale, unbias(biased >> 24, bias) * scale);
}

/* The values of what fetch_quad has given for the same `format` and `is_aligned`. */
DEVICE float4 widen_quad(raw_quad raw, int format, bool is_aligned) {
    if (format == GEMM_NATIVE)
        return make_float4(float_from_bits(raw.x), float_from_bits(raw.y), float_from_bits(raw.z),
                           float_from_bits(raw.w));
    if (is_in_blocks(format))
        return widen_integers(raw, format);
    if (is_aligned)
        raw = make_uint4(raw.x, raw.x >> 16, raw.y, raw.y >> 16);
    if (format == GEMM_BFLOAT16)
        return make_float4(bfloat16_to_float((uint16_t)raw.x), bfloat16_to_float((uint16_t)raw.y),
                           bfloat16_to_float((uint16_t)raw.z), bfloat16_to_float((uint16_t)raw.w));
    return make_float4(float16_to_float((uint16_t)raw.x), float16_to_float((uint16_t)raw.y),
                       float16_to_float((uint16_t)raw.z), float16_to_float((uint16_t)raw.w));
}

DEVICE float element_of_quad(float4 quad, int i) {
    return i == 0 ? quad.x : i == 1 ? quad.y : i == 2 ? quad.z : quad.w;
}

/* The one element at `index`, for kernels that need no quads. */
DEVICE float widen_element(GLOBAL const char *data, int format, int64_t index) {
    int place = is_in_blocks(format) ? (int)(index % QUAD) : 0;
    raw_quad raw = fetch_quad(locate(data, format, index - place), format, false, 1);
    return element_of_quad(widen_quad(raw, format, false), place);
}
