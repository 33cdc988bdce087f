/* vec.h for GPU kernels, where a vector is one thread's float. A comparison gives 1 here, and all
 * ones there. The functions that vec.h has for memory and for work across lanes are left out. */
#pragma once

typedef float vec;
typedef int32_t ivec;
typedef uint32_t uvec;

#define VEC_INLINE DEVICE
#define SCALAR_INLINE DEVICE
#define VEC_TABLE const
#define VEC_UNROLL UNROLL

DEVICE vec vec_fma(vec a, vec b, vec c) {
    return fmaf(a, b, c);
}

DEVICE vec vec_sqrt(vec x) {
    return sqrtf(x);
}

DEVICE vec vec_of(float value) {
    return value;
}

DEVICE ivec vec_lanes(void) {
    return 0;
}

DEVICE vec vec_select(ivec chosen, vec yes, vec no) {
    return chosen ? yes : no;
}

DEVICE uvec vec_bits(vec x) {
    return float_to_bits(x);
}

DEVICE vec vec_from_bits(uvec bits) {
    return float_from_bits(bits);
}

DEVICE vec vec_from_integers(ivec n) {
    return (vec)n;
}

DEVICE ivec vec_not(ivec chosen) {
    return !chosen;
}

DEVICE vec vec_zero_where(ivec chosen, vec x) {
    return chosen ? 0.0F : x;
}

DEVICE ivec vec_integer_where(ivec chosen, int32_t n) {
    return chosen ? n : 0;
}

DEVICE vec vec_abs(vec x) {
    return fabsf(x);
}

/* Not fmax and fmin, which would also ignore a NaN in `best`, and may take either of two zeros. */
DEVICE vec vec_max(vec best, vec x) {
    return x > best ? x : best;
}

DEVICE vec vec_min(vec best, vec x) {
    return x < best ? x : best;
}
