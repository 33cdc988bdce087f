/* Converts through int64 or through double, with short cuts for the common cases. */
#include "kernels/convert.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#include "common/dtype.h"
#include "common/half.h"
#include "common/macros.h"

enum { BLOCK = 128 };

typedef uint32_t any_32_bits __attribute__((may_alias));
typedef uint64_t any_64_bits __attribute__((may_alias, aligned(4)));

/* Assigns `expression`, in terms of each source element `x`, to each target element. */
#define MAP_STRIP(to_type, from_type, expression)      \
    do {                                               \
        typedef to_type element;                       \
        element *restrict target = to.data;            \
        const from_type *restrict source = from.data;  \
        if (to.stride == 1 && from.stride == 1) {      \
            for (int64_t i = 0; i < count; i++) {      \
                from_type x = source[i];               \
                target[i] = (expression);              \
            }                                          \
        } else {                                       \
            for (int64_t i = 0; i < count; i++) {      \
                from_type x = source[i * from.stride]; \
                target[i * to.stride] = (expression);  \
            }                                          \
        }                                              \
    } while (0)

static void copy_same(strided_span to, strided_span from, int64_t count) {
    size_t size = dtype_size(to.dtype);
    if (to.stride == 1 && from.stride == 1)
        memmove(to.data, from.data, (size_t)count * size);
    else if (size == sizeof(uint8_t))
        MAP_STRIP(uint8_t, uint8_t, x);
    else if (size == sizeof(uint16_t))
        MAP_STRIP(uint16_t, uint16_t, x);
    else if (size == sizeof(uint32_t))
        MAP_STRIP(any_32_bits, any_32_bits, x);
    else
        MAP_STRIP(any_64_bits, any_64_bits, x);
}

static bool is_integral(hp_dtype dtype) {
    return dtype == HP_INT64 || dtype == HP_INT32 || dtype == HP_UINT8 || dtype == HP_BOOL;
}

/* C leaves the conversion undefined out of range. */
static int64_t truncate_double(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
}

static void integers_to_int64(strided_span to, strided_span from, int64_t count) {
    if (from.dtype == HP_INT64)
        MAP_STRIP(int64_t, int64_t, x);
    else if (from.dtype == HP_INT32)
        MAP_STRIP(int64_t, int32_t, x);
    else if (from.dtype == HP_UINT8)
        MAP_STRIP(int64_t, uint8_t, x);
    else
        MAP_STRIP(int64_t, uint8_t, x != 0);
}

static void int64_to_integers(strided_span to, strided_span from, int64_t count) {
    if (to.dtype == HP_INT64)
        MAP_STRIP(int64_t, int64_t, x);
    else if (to.dtype == HP_INT32)
        MAP_STRIP(int32_t, int64_t, (int32_t)x);
    else if (to.dtype == HP_UINT8)
        MAP_STRIP(uint8_t, int64_t, (uint8_t)x);
    else
        MAP_STRIP(uint8_t, int64_t, x != 0);
}

static void any_to_double(strided_span to, strided_span from, int64_t count) {
    switch (from.dtype) {
    case HP_FLOAT32:
        MAP_STRIP(double, float, x);
        break;
    case HP_FLOAT64:
        MAP_STRIP(double, double, x);
        break;
    case HP_BFLOAT16:
        MAP_STRIP(double, uint16_t, bfloat16_to_float(x));
        break;
    case HP_FLOAT16:
        MAP_STRIP(double, uint16_t, float16_to_float(x));
        break;
    case HP_COMPLEX64:
        MAP_STRIP(double, complex64, crealf(x));
        break;
    case HP_INT64:
        MAP_STRIP(double, int64_t, (double)x);
        break;
    case HP_INT32:
        MAP_STRIP(double, int32_t, x);
        break;
    case HP_UINT8:
        MAP_STRIP(double, uint8_t, x);
        break;
    default:
        MAP_STRIP(double, uint8_t, x != 0);
        break;
    }
}

static void double_to_any(strided_span to, strided_span from, int64_t count) {
    switch (to.dtype) {
    case HP_FLOAT32:
        MAP_STRIP(float, double, (float)x);
        break;
    case HP_FLOAT64:
        MAP_STRIP(double, double, x);
        break;
    case HP_BFLOAT16:
        MAP_STRIP(uint16_t, double, bfloat16_from_float((float)x));
        break;
    case HP_FLOAT16:
        MAP_STRIP(uint16_t, double, float16_from_float((float)x));
        break;
    case HP_COMPLEX64:
        MAP_STRIP(complex64, double, (float)x);
        break;
    case HP_INT64:
        MAP_STRIP(int64_t, double, truncate_double(x));
        break;
    case HP_INT32:
        MAP_STRIP(int32_t, double, (int32_t)truncate_double(x));
        break;
    case HP_UINT8:
        MAP_STRIP(uint8_t, double, (uint8_t)truncate_double(x));
        break;
    default:
        MAP_STRIP(uint8_t, double, x != 0);
        break;
    }
}

static void convert_in_two_steps(strided_span to, strided_span from, int64_t count) {
    bool exact = is_integral(to.dtype) && is_integral(from.dtype);
    for (int64_t done = 0; done < count; done += BLOCK) {
        int64_t some = min_i64(BLOCK, count - done);
        if (exact) {
            int64_t wide[BLOCK];
            integers_to_int64((strided_span){.data = wide, .stride = 1, .dtype = HP_INT64},
                              strided_span_skip(from, done), some);
            int64_to_integers(strided_span_skip(to, done),
                              (strided_span){.data = wide, .stride = 1, .dtype = HP_INT64}, some);
        } else {
            double wide[BLOCK];
            any_to_double((strided_span){.data = wide, .stride = 1, .dtype = HP_FLOAT64},
                          strided_span_skip(from, done), some);
            double_to_any(strided_span_skip(to, done),
                          (strided_span){.data = wide, .stride = 1, .dtype = HP_FLOAT64}, some);
        }
    }
}

void convert_span(strided_span to, strided_span from, int64_t count) {
    if (to.dtype == from.dtype)
        copy_same(to, from, count);
    else if (from.dtype == HP_FLOAT64)
        double_to_any(to, from, count);
    else if (to.dtype == HP_FLOAT32 && from.dtype == HP_BFLOAT16)
        MAP_STRIP(float, uint16_t, bfloat16_to_float(x));
    else if (to.dtype == HP_BFLOAT16 && from.dtype == HP_FLOAT32)
        MAP_STRIP(uint16_t, float, bfloat16_from_float(x));
    else if (to.dtype == HP_BOOL && from.dtype == HP_COMPLEX64)
        MAP_STRIP(uint8_t, complex64, x != 0);
    else
        convert_in_two_steps(to, from, count);
}
