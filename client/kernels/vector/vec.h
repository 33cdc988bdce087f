/* SIMD vectors of LANES floats, in the compiler's own notation. Only the few operations that it
 * lacks differ between instruction sets, and a PORTABLE build has them in C.
 *
 * A loop passes the number of elements that are left to vec_load and vec_store, so its tail runs
 * the very code of its body and gives the same bits. */
#pragma once

#include <math.h>
#include <string.h>

#include "common/macros.h"
#include "kernels/family.h"

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ivec __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t uvec __attribute__((vector_size(LANES * sizeof(float))));

#define VEC_INLINE static inline __attribute__((always_inline))
#define SCALAR_INLINE static inline
#define VEC_TABLE static const /* declares constants inside a function */
#define VEC_UNROLL _Pragma("GCC unroll 8")

#if defined(PORTABLE)
#include "kernels/vector/portable_fma.h"
#elif LANES == 16
#include <immintrin.h>
#define NATIVE_FMA(a, b, c) _mm512_fmadd_ps(a, b, c)
#define NATIVE_SQRT _mm512_sqrt_ps
#define NATIVE_MAX _mm512_max_ps
#define NATIVE_MIN _mm512_min_ps
#define NATIVE_WIDEN _mm512_cvtps_pd
#define FIRST_LANES(count) (__mmask16)((1U << (count)) - 1)
#define NATIVE_LOAD_PART(from, count) _mm512_maskz_loadu_ps(FIRST_LANES(count), from)
#define NATIVE_STORE_PART(to, x, count) _mm512_mask_storeu_ps(to, FIRST_LANES(count), x)
#elif LANES == 8
#include <immintrin.h>
#define NATIVE_FMA(a, b, c) _mm256_fmadd_ps(a, b, c)
#define NATIVE_SQRT _mm256_sqrt_ps
#define NATIVE_MAX _mm256_max_ps
#define NATIVE_MIN _mm256_min_ps
#define NATIVE_WIDEN _mm256_cvtps_pd
#define FIRST_LANES(count) (__m256i)(vec_lanes() < (int32_t)(count))
#define NATIVE_LOAD_PART(from, count) _mm256_maskload_ps(from, FIRST_LANES(count))
#else
#include <arm_neon.h>
#define NATIVE_FMA(a, b, c) vfmaq_f32(c, a, b)
#define NATIVE_SQRT vsqrtq_f32
#endif

/* a * b + c, rounded once. */
VEC_INLINE vec vec_fma(vec a, vec b, vec c) {
#ifdef NATIVE_FMA
    return NATIVE_FMA(a, b, c);
#else
    quad left[LANES / 4];
    quad right[LANES / 4];
    quad sums[LANES / 4];
    memcpy(left, &a, sizeof a);
    memcpy(right, &b, sizeof b);
    memcpy(sums, &c, sizeof c);
    for (int i = 0; i < LANES / 4; i++)
        sums[i] = portable_fma(left[i], right[i], sums[i]);
    memcpy(&c, sums, sizeof c);
    return c;
#endif
}

VEC_INLINE vec vec_sqrt(vec x) {
#ifdef NATIVE_SQRT
    return NATIVE_SQRT(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

/* `value` in every lane. */
VEC_INLINE vec vec_of(float value) {
    return value - (vec){0};
}

/* The numbers of the lanes: 0, 1, 2 and so on. */
VEC_INLINE ivec vec_lanes(void) {
    static const int32_t NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, NUMBERS, sizeof lanes);
    return lanes;
}

/* Takes `yes` in the lanes that a comparison has `chosen`, and `no` in the others. */
VEC_INLINE vec vec_select(ivec chosen, vec yes, vec no) {
    return (vec)((chosen & (ivec)yes) | (~chosen & (ivec)no));
}

/* Each lane's bits as an integer, and the reverse. */
VEC_INLINE uvec vec_bits(vec x) {
    return (uvec)x;
}

VEC_INLINE vec vec_from_bits(uvec bits) {
    return (vec)bits;
}

/* The float nearest to each integer. */
VEC_INLINE vec vec_from_integers(ivec n) {
    return __builtin_convertvector(n, vec);
}

/* The lanes that a comparison has not chosen. */
VEC_INLINE ivec vec_not(ivec chosen) {
    return ~chosen;
}

/* +0 in the lanes that a comparison has chosen, and x in the others. */
VEC_INLINE vec vec_zero_where(ivec chosen, vec x) {
    return (vec)((ivec)x & ~chosen);
}

/* `n` in the lanes that a comparison has chosen, and 0 in the others. */
VEC_INLINE ivec vec_integer_where(ivec chosen, int32_t n) {
    return chosen & n;
}

VEC_INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

/* Whether a comparison has chosen any lane. */
VEC_INLINE bool vec_any(ivec chosen) {
    uint64_t words[LANES / 2];
    memcpy(words, &chosen, sizeof words);
    uint64_t any = 0;
    for (int i = 0; i < LANES / 2; i++)
        any |= words[i];
    return any != 0;
}

/* Replaces the lanes from `count` on with `fill`. */
VEC_INLINE vec vec_first(vec x, int64_t count, float fill) {
    if (__builtin_expect(count >= LANES, true))
        return x;
    return vec_select(vec_lanes() < (int32_t)count, x, vec_of(fill));
}

/* Reads no more than `count` floats. Lanes beyond them are zero. */
VEC_INLINE vec vec_load(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, true)) {
        vec whole;
        memcpy(&whole, from, sizeof whole);
        return whole;
    }
#ifdef NATIVE_LOAD_PART
    return NATIVE_LOAD_PART(from, count);
#else
    vec part = {0};
    memcpy(&part, from, (size_t)count * sizeof(float));
    return part;
#endif
}

/* Writes no more than `count` floats. */
VEC_INLINE void vec_store(float *to, vec x, int64_t count) {
    if (__builtin_expect(count >= LANES, true)) {
        memcpy(to, &x, sizeof x);
        return;
    }
#ifdef NATIVE_STORE_PART
    NATIVE_STORE_PART(to, x, count);
#else
    vec part = x; /* so that `x` itself can stay in a register */
    memcpy(to, &part, (size_t)count * sizeof(float));
#endif
}

/* x where it is greater than `best`, and otherwise `best`. So it ignores a NaN in `x`. */
VEC_INLINE vec vec_max(vec best, vec x) {
#ifdef NATIVE_MAX
    return NATIVE_MAX(x, best);
#else
    return vec_select(x > best, x, best);
#endif
}

/* x where it is less than `best`, and otherwise `best`. */
VEC_INLINE vec vec_min(vec best, vec x) {
#ifdef NATIVE_MIN
    return NATIVE_MIN(x, best);
#else
    return vec_select(x < best, x, best);
#endif
}

/* The largest of `count` floats, NaNs aside; minus infinity if there are none. It is never minus
 * zero, since which of two zeros is met first depends on LANES. */
VEC_INLINE float vec_largest_of(const float *x, int64_t count) {
    vec best = vec_of(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES)
        best = vec_max(best, vec_first(vec_load(x + i, count - i), count - i, -INFINITY));
    float largest = best[0];
    for (int lane = 1; lane < LANES; lane++)
        largest = best[lane] > largest ? best[lane] : largest;
    return largest + 0;
}
