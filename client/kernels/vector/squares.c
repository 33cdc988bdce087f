/* The vector exact sum of squares, in doubles.
 *
 * A sum that starts at a large power of two takes the high bits of each square, and what it rounds
 * away goes to a second sum. Neither loses a bit while a run's elements lie within a band of
 * exponents. The rare smaller ones wait for another pass. */
#include "kernels/math/squares.h"
#include "kernels/vector/functions.h"

/* The high sum has 52 bits, less RUN_BITS of room to grow, and the low one 53 - RUN_BITS + 1 more.
 * Those 84 hold the square of a float that begins BAND_BITS below the top. */
enum { RUN_BITS = 11, RUN = 1 << RUN_BITS, BAND_BITS = 18 };

enum { SMALLEST_NORMAL = 1 << MANTISSA_BITS, INFINITE = 0xFF << MANTISSA_BITS };

typedef float half_vec __attribute__((vector_size(sizeof(vec) / 2)));
typedef double wide_vec __attribute__((vector_size(sizeof(vec))));

VEC_INLINE wide_vec widen(half_vec x) {
#ifdef NATIVE_WIDEN
    return NATIVE_WIDEN(x);
#else
    return __builtin_convertvector(x, wide_vec);
#endif
}

/* The absolute values as integers, which have the same order and put NaN above infinity. */
VEC_INLINE ivec load_magnitudes(const float *x, int64_t count) {
    return (ivec)vec_load(x, count) & INT32_MAX;
}

VEC_INLINE ivec larger_of(ivec a, ivec b) {
    return (ivec)vec_select(a > b, (vec)a, (vec)b);
}

VEC_INLINE int32_t largest_lane(ivec x) {
    int32_t largest = 0;
    for (int lane = 0; lane < LANES; lane++)
        largest = x[lane] > largest ? x[lane] : largest;
    return largest;
}

/* Adds the band that has `top` as its largest magnitude, and returns the largest below the band. */
static int32_t add_band(exact_sum *sum, const float *x, int64_t count, int32_t top) {
    int exponent = top >> MANTISSA_BITS;
    int32_t bottom = (int32_t)max_i64(exponent - BAND_BITS, 1) << MANTISSA_BITS;
    double start = ldexp(1, 2 * (exponent - EXPONENT_BIAS + 1) + RUN_BITS);
    wide_vec high[2] = {start - (wide_vec){0}, start - (wide_vec){0}};
    wide_vec low[2] = {0};
    ivec below = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        __builtin_prefetch(x + i + 2 * RUN, 0, 2);
        ivec magnitudes = load_magnitudes(x + i, count - i);
        ivec is_below = magnitudes < bottom;
        below = larger_of(below, magnitudes & is_below);
        magnitudes &= ~is_below & (magnitudes <= top);
        half_vec halves[2];
        memcpy(halves, &magnitudes, sizeof halves);
#pragma GCC unroll 2
        for (int h = 0; h < 2; h++) {
            wide_vec wide = widen(halves[h]);
            wide_vec grown = high[h] + wide * wide;
            low[h] += wide * wide - (grown - high[h]);
            high[h] = grown;
        }
    }
    double totals[2] = {0};
    for (int lane = 0; lane < LANES / 2; lane++) {
        totals[0] += (high[0][lane] - start) + (high[1][lane] - start);
        totals[1] += low[0][lane] + low[1][lane];
    }
    exact_sum_add(sum, totals[0]);
    exact_sum_add(sum, totals[1]);
    return largest_lane(below);
}

void KERNEL(squares)(const void *arguments, piece part) {
    const squares_arguments *a = arguments;
    for (int64_t first = part.begin; first < part.end; first += RUN) {
        const float *x = (const float *)a->x + first;
        int64_t count = min_i64(RUN, part.end - first);
        ivec largest = {0};
        for (int64_t i = 0; i < count; i += LANES)
            largest = larger_of(largest, load_magnitudes(x + i, count - i));
        int32_t top = largest_lane(largest);
        a->sum->not_finite += top >= INFINITE;
        while (top >= SMALLEST_NORMAL && top < INFINITE)
            top = add_band(a->sum, x, count, top);
    }
}
