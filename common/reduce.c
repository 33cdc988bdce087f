/* Adds arrays element by element. */
#include "common/reduce.h"

#include "common/float_mode.h"
#include "proto/hpd.pb-c.h"

typedef float unaligned_float __attribute__((aligned(1)));
typedef double unaligned_double __attribute__((aligned(1)));

static void add_floats(unaligned_float *restrict sum, const unaligned_float *restrict term,
                       size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] += term[i];
}

static void add_doubles(unaligned_double *restrict sum, const unaligned_double *restrict term,
                        size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] += term[i];
}

bool reduce_supports(int dtype) {
    return dtype == HPD__DTYPE__FLOAT32 || dtype == HPD__DTYPE__FLOAT64;
}

void reduce_add(int dtype, void *sum, const void *term, size_t count) {
    float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
    if (dtype == HPD__DTYPE__FLOAT32)
        add_floats(sum, term, count);
    else
        add_doubles(sum, term, count);
    float_mode_set(before);
}
