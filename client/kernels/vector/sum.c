/* The vector sum along a dimension: a sum along memory if it is the last, and otherwise a sum
 * across rows, whose runs of RUN_ROWS are added in order and whose totals are added pairwise. */
#include "kernels/math/reduction.h"
#include "kernels/vector/lane_sum.h"

enum { RUN_ROWS = 64, COLUMNS = 512, ROWS_AT_ONCE = 8, LEVELS = 40 /* of pairs: for 2^46 rows */ };

/* Adds `count` rows, one after another, to a sum that has room for whole vectors. */
VEC_INLINE void add_rows(float *sum, const float *rows, int64_t stride, int count,
                         int64_t columns) {
    for (int64_t i = 0; i < columns; i += LANES) {
        vec total = vec_load(sum + i, LANES);
#pragma GCC unroll 8
        for (int row = 0; row < count; row++)
            total += vec_load(rows + row * stride + i, columns - i);
        vec_store(sum + i, total, LANES);
    }
}

/* The sum of the run that starts at row `first`. */
static void sum_run(const sum_arguments *a, const float *x, int64_t first, int64_t columns,
                    float *sum) {
    const int64_t stride = a->inner;
    const int64_t end = min_i64(first + RUN_ROWS, a->length);
    memset(sum, 0, (size_t)round_up(columns, LANES) * sizeof *sum);
    int64_t row = first;
    for (; row + ROWS_AT_ONCE <= end; row += ROWS_AT_ONCE)
        add_rows(sum, x + row * stride, stride, ROWS_AT_ONCE, columns);
    for (; row < end; row++)
        add_rows(sum, x + row * stride, stride, 1, columns);
}

/* Sums up to COLUMNS neighbouring columns. The stack holds sums of ever fewer runs, and two of as
 * many runs are joined at once. */
static void sum_columns(const sum_arguments *a, const float *x, float *out, int64_t columns) {
    _Alignas(vec) float stack[LEVELS + 1][COLUMNS];
    int depth = 0;
    for (int64_t runs = 1; runs <= max_i64(divide_up(a->length, RUN_ROWS), 1); runs++) {
        sum_run(a, x, (runs - 1) * RUN_ROWS, columns, stack[depth++]);
        for (int64_t rest = runs; rest % 2 == 0; rest /= 2, depth--)
            add_rows(stack[depth - 2], stack[depth - 1], 0, 1, columns);
    }
    for (; depth > 1; depth--)
        add_rows(stack[depth - 2], stack[depth - 1], 0, 1, columns);
    memcpy(out, stack[0], (size_t)columns * sizeof *out);
}

void KERNEL(sum)(const void *arguments, piece part) {
    const sum_arguments *a = arguments;
    float *out = a->out;
    for (int64_t i = part.begin; i < part.end;) {
        int64_t column = i % a->inner;
        int64_t columns = min_i64(COLUMNS, min_i64(a->inner - column, part.end - i));
        const float *first = (const float *)a->x + (i - column) * a->length + column;
        if (a->inner == 1)
            out[i] = vec_sum_of(first, a->length);
        else
            sum_columns(a, first, out + i, columns);
        i += columns;
    }
}
