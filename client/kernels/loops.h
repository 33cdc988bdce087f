/* Elementwise loops over dense arrays, and the list of those that each kernel family has. */
#pragma once

#include <stdint.h>

/* Computes `count` elements of `out` from dense inputs. `out` may be one of them. */
typedef void map_loop(int64_t count, void *out, const void *const *inputs);

/* The loops that are built for each instruction set. */
typedef enum family_loop {
    NO_FAMILY_LOOP,
    LOOP_ADD,
    LOOP_SUB,
    LOOP_MUL,
    LOOP_DIV,
    LOOP_POW,
    LOOP_EXP,
    LOOP_EXPM1,
    LOOP_LOG,
    LOOP_LOG1P,
    LOOP_SQRT,
    LOOP_RSQRT,
    LOOP_SIN,
    LOOP_COS,
    LOOP_TANH,
    LOOP_ERF,
    LOOP_SIGMOID,
    LOOP_BINARY_CROSS_ENTROPY,
    /* Casts between float32 and the 16-bit floats. Only the float32 families have them. */
    LOOP_FROM_BFLOAT16,
    LOOP_TO_BFLOAT16,
    LOOP_FROM_FLOAT16,
    LOOP_TO_FLOAT16,
    FAMILY_LOOP_COUNT
} family_loop;

/* Defines a map_loop that computes `expression` from x, y and z, the elements of its inputs. */
#define DEFINE_MAP_LOOP(linkage, name, type, input_count, expression)        \
    linkage void name(int64_t count, void *out, const void *const *inputs) { \
        const type *xs = inputs[0];                                          \
        const type *ys = inputs[(input_count) > 1 ? 1 : 0];                  \
        const type *zs = inputs[(input_count) > 2 ? 2 : 0];                  \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {            \
            __attribute__((unused)) type x = xs[i];                          \
            __attribute__((unused)) type y = ys[i];                          \
            __attribute__((unused)) type z = zs[i];                          \
            ((type *)out)[i] = (type)(expression);                           \
        }                                                                    \
    }
