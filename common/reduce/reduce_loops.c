/* The loops of reductions, one for each dtype and op. Integers wrap around, and a NaN wins a
 * minimum or maximum. */
#include "common/reduce/reduce_loops.h"

#include "common/half.h"
#include "common/macros.h"
#include "proto/hpd.pb-c.h"

typedef float any_float __attribute__((aligned(1), may_alias));
typedef double any_double __attribute__((aligned(1), may_alias));
typedef int64_t any_int64 __attribute__((aligned(1), may_alias));
typedef uint64_t any_uint64 __attribute__((aligned(1), may_alias));
typedef int32_t any_int32 __attribute__((aligned(1), may_alias));
typedef uint32_t any_uint32 __attribute__((aligned(1), may_alias));
typedef uint16_t any_uint16 __attribute__((aligned(1), may_alias));

#define EACH(statement) _Pragma("omp simd") for (size_t i = 0; i < count; i++) statement

#define DEFINE_LOOP(name, type, expression)                                          \
    static void name(void *out, const void *left, const void *right, size_t count) { \
        typedef type element;                                                        \
        EACH({                                                                       \
            element a = ((const element *)left)[i];                                  \
            element b = ((const element *)right)[i];                                 \
            ((element *)out)[i] = (element)(expression);                             \
        })                                                                           \
    }

/* `ring` is a type of the same size whose arithmetic cannot overflow. */
#define DEFINE_LOOPS(name, type, ring, is_missing)                 \
    DEFINE_LOOP(add_##name, ring, a + b)                           \
    DEFINE_LOOP(multiply_##name, ring, (a) * (b))                  \
    DEFINE_LOOP(least_##name, type, b < a || (is_missing) ? b : a) \
    DEFINE_LOOP(greatest_##name, type, b > a || (is_missing) ? b : a)

#define DEFINE_BITWISE_LOOPS(name, type)     \
    DEFINE_LOOP(and_##name, type, (a) & (b)) \
    DEFINE_LOOP(or_##name, type, a | b)      \
    DEFINE_LOOP(xor_##name, type, a ^ b)

DEFINE_LOOPS(float32, any_float, any_float, isnan(b))
DEFINE_LOOPS(float64, any_double, any_double, isnan(b))
DEFINE_LOOPS(int64, any_int64, any_uint64, 0)
DEFINE_LOOPS(int32, any_int32, any_uint32, 0)
DEFINE_LOOPS(uint8, uint8_t, uint8_t, 0)
DEFINE_BITWISE_LOOPS(int64, any_uint64)
DEFINE_BITWISE_LOOPS(int32, any_uint32)
DEFINE_BITWISE_LOOPS(uint8, uint8_t)
DEFINE_LOOP(just_one, uint8_t, (a != 0) != (b != 0))
DEFINE_LOOP(either, uint8_t, (a | b) != 0)
DEFINE_LOOP(both, uint8_t, a != 0 && b != 0)

static void add_complex64(void *out, const void *left, const void *right, size_t count) {
    add_float32(out, left, right, 2 * count);
}

static void multiply_complex64(void *out, const void *left, const void *right, size_t count) {
    for (size_t i = 0; i < 2 * count; i += 2) {
        const any_float *a = (const any_float *)left + i;
        const any_float *b = (const any_float *)right + i;
        float real = a[0] * b[0] - a[1] * b[1];
        float imaginary = a[0] * b[1] + a[1] * b[0];
        ((any_float *)out)[i] = real;
        ((any_float *)out)[i + 1] = imaginary;
    }
}

#define ALL_BUT_MEAN(name)                                             \
    [HPD__OP__SUM] = add_##name, [HPD__OP__PRODUCT] = multiply_##name, \
    [HPD__OP__MIN] = least_##name, [HPD__OP__MAX] = greatest_##name

#define BITWISE(name) \
    [HPD__OP__BIT_AND] = and_##name, [HPD__OP__BIT_OR] = or_##name, [HPD__OP__BIT_XOR] = xor_##name

static reduce_loop *const LOOPS[][HPD__OP__BIT_XOR + 1] = {
    [HPD__DTYPE__FLOAT32] = {ALL_BUT_MEAN(float32), [HPD__OP__MEAN] = add_float32},
    [HPD__DTYPE__FLOAT64] = {ALL_BUT_MEAN(float64), [HPD__OP__MEAN] = add_float64},
    [HPD__DTYPE__INT64] = {ALL_BUT_MEAN(int64), BITWISE(int64), [HPD__OP__MEAN] = add_int64},
    [HPD__DTYPE__INT32] = {ALL_BUT_MEAN(int32), BITWISE(int32)},
    [HPD__DTYPE__UINT8] = {ALL_BUT_MEAN(uint8), BITWISE(uint8)},
    [HPD__DTYPE__COMPLEX64] = {[HPD__OP__SUM] = add_complex64,
                               [HPD__OP__MEAN] = add_complex64,
                               [HPD__OP__PRODUCT] = multiply_complex64},
    [HPD__DTYPE__BOOL] = {[HPD__OP__SUM] = either,
                          [HPD__OP__PRODUCT] = both,
                          [HPD__OP__MIN] = both,
                          [HPD__OP__MAX] = either,
                          [HPD__OP__BIT_AND] = both,
                          [HPD__OP__BIT_OR] = either,
                          [HPD__OP__BIT_XOR] = just_one},
};

reduce_loop *reduce_find_loop(int dtype, int op) {
    return (size_t)dtype < COUNT_OF(LOOPS) && (size_t)op < COUNT_OF(LOOPS[0]) ? LOOPS[dtype][op]
                                                                              : NULL;
}

#define DEFINE_CONVERSION(name, to, from, convert)                 \
    static void name(void *out, const void *in, size_t count) {    \
        typedef to result;                                         \
        EACH(((result *)out)[i] = convert(((const from *)in)[i])); \
    }

DEFINE_CONVERSION(widen_bfloat16, any_float, any_uint16, bfloat16_to_float)
DEFINE_CONVERSION(widen_float16, any_float, any_uint16, float16_to_float)
DEFINE_CONVERSION(widen_int32, any_int64, any_int32, (int64_t))
DEFINE_CONVERSION(widen_uint8, any_int64, uint8_t, (int64_t))
DEFINE_CONVERSION(narrow_bfloat16, any_uint16, any_float, bfloat16_from_float)
DEFINE_CONVERSION(narrow_float16, any_uint16, any_float, float16_from_float)
DEFINE_CONVERSION(narrow_int32, any_int32, any_int64, (int32_t))
DEFINE_CONVERSION(narrow_uint8, uint8_t, any_int64, (uint8_t))

static const struct {
    void (*widen)(void *out, const void *in, size_t count);
    void (*narrow)(void *out, const void *in, size_t count);
} CONVERSIONS[] = {
    [HPD__DTYPE__BFLOAT16] = {widen_bfloat16, narrow_bfloat16},
    [HPD__DTYPE__FLOAT16] = {widen_float16, narrow_float16},
    [HPD__DTYPE__INT32] = {widen_int32, narrow_int32},
    [HPD__DTYPE__UINT8] = {widen_uint8, narrow_uint8},
};

void reduce_widen(int dtype, void *wide, const void *narrow, size_t count) {
    CONVERSIONS[dtype].widen(wide, narrow, count);
}

void reduce_narrow(int dtype, void *narrow, const void *wide, size_t count) {
    CONVERSIONS[dtype].narrow(narrow, wide, count);
}

void reduce_divide(int dtype, void *values, int64_t divisor, size_t count) {
    if (dtype == HPD__DTYPE__INT64) {
        for (size_t i = 0; i < count; i++)
            ((any_int64 *)values)[i] /= divisor;
    } else if (dtype == HPD__DTYPE__FLOAT64) {
        EACH(((any_double *)values)[i] /= (double)divisor);
    } else {
        count *= dtype == HPD__DTYPE__COMPLEX64 ? 2 : 1;
        EACH(((any_float *)values)[i] /= (float)divisor);
    }
}
