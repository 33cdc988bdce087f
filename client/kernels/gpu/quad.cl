/* Moves four neighbouring floats, of 32 or 16 bits, in one access to memory. Their offset in bytes
 * must be a multiple of their size together. */
#pragma once

#include "kernels/gpu/element_types.h"

DEVICE float widen_16_bits(int element, uint32_t bits) {
    return element == ELEMENT_BFLOAT16 ? bfloat16_to_float((uint16_t)bits)
                                       : float16_to_float((uint16_t)bits);
}

DEVICE uint32_t narrow_to_16_bits(int element, float value) {
    return element == ELEMENT_BFLOAT16 ? bfloat16_from_float(value) : float16_from_float(value);
}

/* Gives elements `at` to `at + 3` of an array of ELEMENT_FLOAT32, _BFLOAT16 or _FLOAT16. */
DEVICE float4 load_quad(GLOBAL const char *data, int element, int64_t at) {
    if (element == ELEMENT_FLOAT32)
        return *(GLOBAL const float4 *)(data + at * 4);
    uint2 bits = *(GLOBAL const uint2 *)(data + at * 2);
    return make_float4(widen_16_bits(element, bits.x), widen_16_bits(element, bits.x >> 16),
                       widen_16_bits(element, bits.y), widen_16_bits(element, bits.y >> 16));
}

DEVICE void store_quad(GLOBAL char *data, int element, int64_t at, float4 values) {
    if (element == ELEMENT_FLOAT32) {
        *(GLOBAL float4 *)(data + at * 4) = values;
        return;
    }
    *(GLOBAL uint2 *)(data + at * 2) = make_uint2(
        narrow_to_16_bits(element, values.x) | narrow_to_16_bits(element, values.y) << 16,
        narrow_to_16_bits(element, values.z) | narrow_to_16_bits(element, values.w) << 16);
}
