/* Adds squared mantissas as integers, in one bin for each exponent. */
#include "kernels/squares.h"

#include <math.h>
#include <string.h>

#include "runtime/pool.h"

enum {
    MANTISSA_BITS = 23,
    EXPONENT_BIAS = 127,
    HALF_BITS = 24,  /* a squared mantissa has twice as many */
    PIECE = 1 << 16, /* so many of those fit in 64 bits */
    BANKS = 4        /* neighbours often share an exponent, and would wait for each other */
};

typedef struct squares_arguments {
    squares *sum;
    const void *values;
    hp_dtype dtype;
} squares_arguments;

typedef uint64_t bins[SQUARES_EXPONENTS][BANKS];

static inline void bin_one(bins into, int64_t bank, const float *value) {
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    uint64_t mantissa = (bits & ((1U << MANTISSA_BITS) - 1)) | 1U << MANTISSA_BITS;
    into[(uint8_t)(bits >> MANTISSA_BITS)][bank] += mantissa * mantissa;
}

static void bin_floats(bins into, const float *values, int64_t count) {
    int64_t i = 0;
    for (; i + BANKS <= count; i += BANKS)
        for (int bank = 0; bank < BANKS; bank++)
            bin_one(into, bank, &values[i + bank]);
    for (; i < count; i++)
        bin_one(into, 0, &values[i]);
}

static void add_piece(const void *arguments, piece part) {
    const squares_arguments *a = arguments;
    bins local = {{0}};
    if (a->dtype == HP_FLOAT32)
        bin_floats(local, (const float *)a->values + part.begin, part.end - part.begin);
    for (int64_t i = part.begin; a->dtype == HP_FLOAT64 && i < part.end; i++)
        bin_one(local, 0, &(float){(float)((const double *)a->values)[i]});
    for (int exponent = 1; exponent < SQUARES_EXPONENTS; exponent++) {
        uint64_t total = 0;
        for (int bank = 0; bank < BANKS; bank++)
            total += local[exponent][bank];
        if (total == 0)
            continue;
        a->sum->low[exponent] += total & ((1U << HALF_BITS) - 1);
        a->sum->high[exponent] += total >> HALF_BITS;
    }
}

void squares_add(hp_ctx *c, squares *sum, const void *values, hp_dtype dtype, int64_t count) {
    pool_for(c, add_piece, &(squares_arguments){sum, values, dtype}, count, PIECE);
}

double squares_total(const squares *sum) {
    if (sum->high[SQUARES_EXPONENTS - 1] > 0)
        return NAN;
    double total = 0;
    for (int exponent = 1; exponent < SQUARES_EXPONENTS - 1; exponent++) {
        /* Carrying first makes the halves depend on the bin's value alone. */
        uint64_t high = sum->high[exponent] + (sum->low[exponent] >> HALF_BITS);
        uint64_t low = sum->low[exponent] & ((1U << HALF_BITS) - 1);
        total += ldexp(ldexp((double)high, HALF_BITS) + (double)low,
                       2 * (exponent - EXPONENT_BIAS - MANTISSA_BITS));
    }
    return total;
}
