/* The vector sum along a dimension. Short runs are added in float and their totals in double, which
 * keeps a long sum accurate at the speed of float. */
#include "kernels/math/reduction.h"
#include "kernels/vector/vec.h"

enum { RUN = 64, COLUMNS = 512, ROWS_AHEAD = 4 };

static float sum_row(const float *x, int64_t length) {
    double total = 0;
    for (int64_t start = 0; start < length; start += (int64_t)RUN * LANES) {
        int64_t end = min_i64(start + (int64_t)RUN * LANES, length);
        vec run = {0};
        for (int64_t i = start; i < end; i += LANES)
            run += vec_load(x + i, end - i);
        total += vec_total(run);
    }
    return (float)total;
}

/* Sums up to COLUMNS neighbouring columns. */
static void sum_columns(const sum_arguments *a, const float *x, float *out, int64_t columns) {
    double totals[COLUMNS];
    float run[COLUMNS];
    memset(totals, 0, (size_t)columns * sizeof *totals);
    for (int64_t start = 0; start < a->length; start += RUN) {
        memset(run, 0, (size_t)round_up(columns, LANES) * sizeof *run);
        for (int64_t row = start; row < min_i64(start + RUN, a->length); row++) {
            const float *ahead = x + min_i64(row + ROWS_AHEAD, a->length - 1) * a->inner;
            for (int64_t i = 0; i < columns; i += LANES) {
                __builtin_prefetch(ahead + i);
                vec_store(run + i,
                          vec_load(run + i, LANES) + vec_load(x + row * a->inner + i, columns - i),
                          LANES);
            }
        }
        for (int64_t i = 0; i < columns; i++)
            totals[i] += run[i];
    }
    for (int64_t i = 0; i < columns; i++)
        out[i] = (float)totals[i];
}

void KERNEL(sum)(const void *arguments, piece part) {
    const sum_arguments *a = arguments;
    float *out = a->out;
    for (int64_t i = part.begin; i < part.end;) {
        int64_t column = i % a->inner;
        int64_t columns = min_i64(COLUMNS, min_i64(a->inner - column, part.end - i));
        const float *first = (const float *)a->x + (i - column) * a->length + column;
        if (a->inner == 1)
            out[i] = sum_row(first, a->length);
        else
            sum_columns(a, first, out + i, columns);
        i += columns;
    }
}
