/* Computes a block of attention's scores. */
#include "kernels/vector/attention_scores.h"

#include "kernels/vector/functions.h"
#include "kernels/vector/transpose.h"

VEC_INLINE void load_square(float_rows to, float_rows from, int64_t rows, int64_t columns,
                            float factor) {
    vec square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] = i < rows ? vec_load(row_of(from, i), columns) * factor : vec_of(0);
    transpose_registers(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        vec_store(row_of(to, i), square[i], LANES);
}

void KERNEL(load_transposed)(float_rows to, float_rows from, int64_t rows, int64_t columns,
                             float factor) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            float_rows target = {.data = row_of(to, column) + row, .stride = ATTENTION_BLOCK};
            float_rows source = {.data = row_of(from, row) + column, .stride = from.stride};
            if (row + LANES <= rows && column + LANES <= columns)
                load_square(target, source, LANES, LANES, factor);
            else
                load_square(target, source, rows - row, columns - column, factor);
        }
    }
}

score_block KERNEL(following_block)(const score_block *s) {
    const attention_arguments *a = s->a;
    interval all_keys = interval_up_to(a->key_count);
    int64_t first_key = band_columns_of_any(attention_band(a), s->queries, all_keys).end;
    score_block next = *s;
    next.queries = interval_part(interval_up_to(a->query_count), s->queries.end, ATTENTION_BLOCK);
    if (s->queries.end == a->query_count && s->head + 1 < a->head_count) {
        next.head++;
        next.kv_head = next.head * a->kv_head_count / a->head_count;
        next.queries = interval_up_to(min_i64(a->query_count, ATTENTION_BLOCK));
        first_key = next.kv_head == s->kv_head ? a->key_count : 0;
    }
    next.keys = interval_part(all_keys, first_key, ATTENTION_BLOCK);
    return next;
}

void KERNEL(load_queries)(const score_block *s) {
    const attention_arguments *a = s->a;
    float_rows queries = rows_of_queries(s, &a->queries);
    float factor = attention_query_factor(a);
    KERNEL(load_transposed)
    (s->queries_t, queries, interval_length(s->queries), a->head_dim, factor);
}

void KERNEL(multiply_pairs)(const score_block *s, float_rows out, float_rows rows,
                            float_rows columns, int64_t depth) {
    band_gemm_arguments product = {.a = rows,
                                   .b = columns,
                                   .out = out,
                                   .rows = interval_length(s->keys),
                                   .columns = round_up(interval_length(s->queries), LANES),
                                   .depth = depth,
                                   .terms = band_of_all(),
                                   .upcoming = s->upcoming,
                                   .wanted = band_transposed(band_of_block(s))};
    KERNEL(band_gemm)(&product);
}

void KERNEL(sum_over_keys)(const score_block *s, float_rows out, float_rows weights,
                           float_rows rows, int64_t columns, bool accumulates) {
    band_gemm_arguments product = {.a = weights,
                                   .is_a_transposed = true,
                                   .b = rows,
                                   .out = out,
                                   .rows = interval_length(s->queries),
                                   .columns = columns,
                                   .depth = interval_length(s->keys),
                                   .terms = band_of_block(s),
                                   .wanted = band_of_all(),
                                   .accumulates = accumulates,
                                   .upcoming = s->upcoming};
    KERNEL(band_gemm)(&product);
}

static void cap_scores(const score_block *s, int64_t column) {
    float cap = (float)s->a->softcap;
    interval keys = keys_of_vector(s, column);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        float *scores = row_of(s->scores, key) + column;
        vec tangent = vec_tanh(vec_load(scores, LANES));
        vec_store(scores, tangent * cap, LANES);
        vec_store(row_of(s->slopes, key) + column, vec_fma(-tangent, tangent, vec_of(1)), LANES);
    }
}

static void add_mask(const score_block *s) {
    int64_t count = interval_length(s->queries);
    float_rows mask = rows_of_queries(s, &s->a->mask);
    mask.data += s->keys.begin;
    KERNEL(load_transposed)(s->spare, mask, count, interval_length(s->keys), 1);
    for (int64_t column = 0; column < count; column += LANES) {
        interval keys = keys_of_vector(s, column);
        for (int64_t key = keys.begin; key < keys.end; key++) {
            float *scores = row_of(s->scores, key) + column;
            vec addend = vec_load(row_of(s->spare, key) + column, LANES);
            vec_store(scores, vec_load(scores, LANES) + addend, LANES);
        }
    }
}

void KERNEL(compute_scores)(const score_block *s) {
    KERNEL(multiply_pairs)
    (s, s->scores, rows_of_keys(s, &s->a->keys), s->queries_t, s->a->head_dim);
    if (s->a->softcap != 0)
        for (int64_t column = 0; column < interval_length(s->queries); column += LANES)
            cap_scores(s, column);
    if (s->a->mask.data)
        add_mask(s);
}
