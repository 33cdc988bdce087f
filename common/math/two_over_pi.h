/* The binary digits of 2 / pi, with which sines and cosines reduce a large argument exactly. */
#pragma once

#include <stdint.h>

/* The 64 digits that start with the one of weight 2^-first, for `first` from -63 to 1152. */
static inline uint64_t two_over_pi_digits(int first) {
    /* The words of floor(2^1280 * 2 / pi), after one of zeros. */
    static const uint64_t WORDS[] = {0x0000000000000000, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0,
                                     0xDB6295993C439041, 0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0,
                                     0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
                                     0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B,
                                     0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7,
                                     0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA,
                                     0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB, 0xF0CFBC209AF4361D};
    const uint64_t *word = WORDS + (first + 63) / 64;
    int shift = (first + 63) % 64;
    return shift == 0 ? word[0] : word[0] << shift | word[1] >> (64 - shift);
}
