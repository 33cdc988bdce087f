/* The loops of a cast. It goes through int64 or through double, with short cuts for the common
 * pairs of dtypes. */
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
#define CONVERT_EACH(to_type, from_type, expression)   \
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
        CONVERT_EACH(uint8_t, uint8_t, x);
    else if (size == sizeof(uint16_t))
        CONVERT_EACH(uint16_t, uint16_t, x);
    else if (size == sizeof(uint32_t))
        CONVERT_EACH(any_32_bits, any_32_bits, x);
    else
        CONVERT_EACH(any_64_bits, any_64_bits, x);
}

static bool is_integral(hp_dtype dtype) {
    return dtype == HP_INT64 || dtype == HP_INT32 || dtype == HP_UINT8 || dtype == HP_BOOL;
}

/* Out of range, where C leaves the conversion undefined, it gives INT64_MIN. */
static int64_t truncate_double(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
}

static void integers_to_int64(strided_span to, strided_span from, int64_t count) {
    if (from.dtype == HP_INT64)
        CONVERT_EACH(int64_t, int64_t, x);
    else if (from.dtype == HP_INT32)
        CONVERT_EACH(int64_t, int32_t, x);
    else if (from.dtype == HP_UINT8)
        CONVERT_EACH(int64_t, uint8_t, x);
    else
        CONVERT_EACH(int64_t, uint8_t, x != 0);
}

static void int64_to_integers(strided_span to, strided_span from, int64_t count) {
    if (to.dtype == HP_INT64)
        CONVERT_EACH(int64_t, int64_t, x);
    else if (to.dtype == HP_INT32)
        CONVERT_EACH(int32_t, int64_t, (int32_t)x);
    else if (to.dtype == HP_UINT8)
        CONVERT_EACH(uint8_t, int64_t, (uint8_t)x);
    else
        CONVERT_EACH(uint8_t, int64_t, x != 0);
}

static void any_to_double(strided_span to, strided_span from, int64_t count) {
    switch (from.dtype) {
    case HP_FLOAT32:
        CONVERT_EACH(double, float, x);
        break;
    case HP_FLOAT64:
        CONVERT_EACH(double, double, x);
        break;
    case HP_BFLOAT16:
        CONVERT_EACH(double, uint16_t, bfloat16_to_float(x));
        break;
    case HP_FLOAT16:
        CONVERT_EACH(double, uint16_t, float16_to_float(x));
        break;
    case HP_COMPLEX64:
        CONVERT_EACH(double, complex64, crealf(x));
        break;
    case HP_INT64:
        CONVERT_EACH(double, int64_t, (double)x);
        break;
    case HP_INT32:
        CONVERT_EACH(double, int32_t, x);
        break;
    case HP_UINT8:
        CONVERT_EACH(double, uint8_t, x);
        break;
    default:
        CONVERT_EACH(double, uint8_t, x != 0);
        break;
    }
}

static void double_to_any(strided_span to, strided_span from, int64_t count) {
    switch (to.dtype) {
    case HP_FLOAT32:
        CONVERT_EACH(float, double, (float)x);
        break;
    case HP_FLOAT64:
        CONVERT_EACH(double, double, x);
        break;
    case HP_BFLOAT16:
        CONVERT_EACH(uint16_t, double, bfloat16_from_float((float)x));
        break;
    case HP_FLOAT16:
        CONVERT_EACH(uint16_t, double, float16_from_float((float)x));
        break;
    case HP_COMPLEX64:
        CONVERT_EACH(complex64, double, (float)x);
        break;
    case HP_INT64:
        CONVERT_EACH(int64_t, double, truncate_double(x));
        break;
    case HP_INT32:
        CONVERT_EACH(int32_t, double, (int32_t)truncate_double(x));
        break;
    case HP_UINT8:
        CONVERT_EACH(uint8_t, double, (uint8_t)truncate_double(x));
        break;
    default:
        CONVERT_EACH(uint8_t, double, x != 0);
        break;
    }
}

/* Through a double, an int64 would be rounded twice. */
static void int64_to_float32(strided_span to, strided_span from, int64_t count) {
    CONVERT_EACH(float, int64_t, (float)x);
}

static void convert_in_two_steps(strided_span to, strided_span from, int64_t count) {
    bool exact = is_integral(to.dtype) && is_integral(from.dtype);
    for (int64_t done = 0; done < count; done += BLOCK) {
        int64_t some = min_i64(BLOCK, count - done);
        if (exact) {
            int64_t wide[BLOCK];
            integers_to_int64(strided_span_dense(wide, HP_INT64), strided_span_skip(from, done),
                              some);
            int64_to_integers(strided_span_skip(to, done), strided_span_dense(wide, HP_INT64),
                              some);
        } else {
            double wide[BLOCK];
            any_to_double(strided_span_dense(wide, HP_FLOAT64), strided_span_skip(from, done),
                          some);
            double_to_any(strided_span_skip(to, done), strided_span_dense(wide, HP_FLOAT64), some);
        }
    }
}

void convert_span(strided_span to, strided_span from, int64_t count) {
    if (to.dtype == from.dtype)
        copy_same(to, from, count);
    else if (from.dtype == HP_FLOAT64)
        double_to_any(to, from, count);
    else if (to.dtype == HP_FLOAT32 && from.dtype == HP_BFLOAT16)
        CONVERT_EACH(float, uint16_t, bfloat16_to_float(x));
    else if (to.dtype == HP_BFLOAT16 && from.dtype == HP_FLOAT32)
        CONVERT_EACH(uint16_t, float, bfloat16_from_float(x));
    else if (to.dtype == HP_FLOAT32 && from.dtype == HP_INT64)
        int64_to_float32(to, from, count);
    else if (to.dtype == HP_BOOL && from.dtype == HP_COMPLEX64)
        CONVERT_EACH(uint8_t, complex64, x != 0);
    else
        convert_in_two_steps(to, from, count);
}

void convert_to_canonical_bits(uint32_t *bits, const float *values, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        bits[i] = canonical_float_bits(values[i]);
}
