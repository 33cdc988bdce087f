/* The exact sum of squares, in integers.
 *
 * Within a band of exponents, a square is its mantissa's square shifted left, and a run's sum has
 * up to 111 bits. Two sums of 64 bits determine it: one that wraps around, and one of the squares'
 * high bits, which falls short by less than 2^64. The rare elements below the band wait for another
 * pass. */
#include "kernels/math/squares.h"

#include "common/half.h"
#include "kernels/vector/vec.h"

enum {
    RUN = 2048,
    LINE = 16,     /* floats in a cache line */
    LOW_BITS = 52, /* that the sum of high bits drops from each square */
    BAND_EXPONENTS = LOW_BITS / 2,
    FRACTION_BITS = 23,
    LEADING_ONE = 1 << FRACTION_BITS, /* also the bits of the smallest normal number */
    INFINITE = 0xFF << FRACTION_BITS,
    HALF_BITS = 32,
    EVEN_SHIFTS = 62 /* as a mask, it leaves an even shift that is valid for 64 bits */
};

/* Half as many lanes, each made of two. */
typedef uint64_t wide_vec __attribute__((vector_size(sizeof(vec))));

/* The square of each lane's low half. */
VEC_INLINE wide_vec square_low_halves(wide_vec x) {
#if defined(PORTABLE)
    return (x & UINT32_MAX) * (x & UINT32_MAX);
#elif LANES == 16
    return (wide_vec)_mm512_mul_epu32((__m512i)x, (__m512i)x);
#elif LANES == 8
    return (wide_vec)_mm256_mul_epu32((__m256i)x, (__m256i)x);
#else
    return (wide_vec)vmull_u32(vmovn_u64((uint64x2_t)x), vmovn_u64((uint64x2_t)x));
#endif
}

/* The magnitudes of a run as integers, which have the floats' order, with NaN above infinity. */
typedef struct magnitude_range {
    int32_t top;
    int32_t least; /* zeros aside */
} magnitude_range;

static magnitude_range find_range(const float *x, int64_t count) {
    uint32_t top = 0;
    uint32_t below_least = INFINITE;
    for (int64_t i = 0; i < count; i++) {
        uint32_t magnitude = float_to_bits(x[i]) & INT32_MAX;
        top = magnitude > top ? magnitude : top;
        below_least = magnitude - 1 < below_least ? magnitude - 1 : below_least;
    }
    return (magnitude_range){.top = (int32_t)top, .least = (int32_t)below_least + 1};
}

typedef struct band_sums {
    wide_vec wrapped;
    wide_vec high;
} band_sums;

VEC_INLINE void add_vector(band_sums *sums, vec x, int32_t bottom) {
    ivec above = ((ivec)x & INT32_MAX) - bottom;
    ivec mantissas = ((above & (LEADING_ONE - 1)) | LEADING_ONE) & (above >= 0);
#pragma GCC unroll 2
    for (int half = 0; half <= HALF_BITS; half += HALF_BITS) {
        wide_vec squares = square_low_halves((wide_vec)mantissas >> half);
        wide_vec shifts = (wide_vec)above >> (half + FRACTION_BITS - 1) & EVEN_SHIFTS;
        sums->wrapped += squares << shifts;
        sums->high += squares >> ((LOW_BITS - shifts) & EVEN_SHIFTS);
    }
}

/* Adds the squares of the magnitudes from `bottom`, a power of two, to the end of its band. None
 * may lie above that. */
static void add_band(exact_sum *sum, const float *x, int64_t count, int32_t bottom,
                     const float *upcoming) {
    band_sums sums = {0};
    int64_t i = 0;
    for (; i + LINE <= count; i += LINE) {
        __builtin_prefetch(x + i + 2 * RUN, 0, 2);
        __builtin_prefetch(upcoming + i, 0, 2);
        for (int lane = 0; lane < LINE; lane += LANES)
            add_vector(&sums, vec_load(x + i + lane, LANES), bottom);
    }
    for (; i < count; i += LANES)
        add_vector(&sums, vec_load(x + i, count - i), bottom);
    uint64_t low = 0;
    __uint128_t total = 0;
    for (int lane = 0; lane < LANES / 2; lane++) {
        low += sums.wrapped[lane];
        total += (__uint128_t)sums.high[lane] << LOW_BITS;
    }
    total += low - (uint64_t)total;
    exact_sum_add(sum, total, 2 * ((bottom >> FRACTION_BITS) - 1));
}

static void add_run(exact_sum *sum, const float *x, int64_t count, const float *upcoming) {
    float rest[RUN];
    magnitude_range range = find_range(x, count);
    sum->not_finite += range.top >= INFINITE;
    while (range.top >= LEADING_ONE && range.top < INFINITE) {
        int32_t bottom = (int32_t)max_i64((range.top >> FRACTION_BITS) - BAND_EXPONENTS, 1)
                         << FRACTION_BITS;
        add_band(sum, x, count, bottom, upcoming);
        if (range.least >= bottom)
            return;
        for (int64_t i = 0; i < count; i++)
            rest[i] = (int32_t)(float_to_bits(x[i]) & INT32_MAX) < bottom ? x[i] : 0;
        x = rest;
        range = find_range(x, count);
    }
}

void KERNEL(squares)(const void *arguments, piece part) {
    const squares_arguments *a = arguments;
    const float *upcoming = a->upcoming ? a->upcoming : a->x;
    for (int64_t first = part.begin; first < part.end; first += RUN)
        add_run(a->sum, (const float *)a->x + first, min_i64(RUN, part.end - first),
                upcoming + first);
}
