/* The power of an integer, for the kernels of CPUs and GPUs. */
#pragma once

#include <stdint.h>

#ifdef HP_GPU
#define INTEGER_POWER_INLINE DEVICE
#else
#define INTEGER_POWER_INLINE static inline
#endif

/* As in PyTorch, a negative power of an integer is 0 unless the base is 1 or -1. */
INTEGER_POWER_INLINE int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits != 0; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (int64_t)result;
}
