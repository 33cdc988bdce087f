/* The backward pass of attention, which computes the weights again from each query's statistics.
 * Every gradient is one chain in ascending order, kept in its place in the result. So the blocks
 * decide no bit, and neither does whether one part or two compute the queries' and the keys'. */
#include "kernels/vector/attention_scores.h"
#include "kernels/vector/probability.h"
#include "kernels/vector/threefry.h"

typedef struct backward_block {
    score_block s;
    bool wants_queries;
    bool wants_keys;
    float_rows queries;
    float_rows keys;
    float_rows grads; /* of the outputs */
    float_rows grads_t;
    float largest[ATTENTION_BLOCK];
    float reciprocal[ATTENTION_BLOCK];
    float expected[ATTENTION_BLOCK]; /* the weighted mean of a query's weights' gradients */
} backward_block;

static void clear_rows(float_rows matrix, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store(row_of(matrix, row) + i, vec_of(0), columns - i);
}

static void load_query_block(backward_block *b) {
    const score_block *s = &b->s;
    const attention_arguments *a = s->a;
    int64_t count = interval_length(s->queries);
    load_rows(b->queries, rows_of_queries(s, &a->queries), count, a->head_dim);
    KERNEL(load_queries)(s, b->queries);
    load_rows(b->grads, rows_of_queries(s, &a->grad), count, a->value_dim);
    KERNEL(load_transposed)(b->grads_t, b->grads, count, a->value_dim, 1);
    float_rows out = rows_of_queries(s, &a->out);
    float_rows stats = rows_of_queries(s, &a->stats);
    for (int64_t row = 0; row < count; row++) {
        b->largest[row] = row_of(stats, row)[0];
        b->reciprocal[row] = row_of(stats, row)[1];
        b->expected[row] = vec_dot_of(row_of(b->grads, row), row_of(out, row), a->value_dim);
    }
}

/* For a vector of queries: turns the scores into the weights that forward used, and in `spare` the
 * gradients of those into the gradients of the products of queries and keys. */
VEC_INLINE void differentiate(const backward_block *b, int64_t column, bool is_plain) {
    const score_block *s = &b->s;
    const dropout_mask dropout = s->a->dropout;
    bool drops = !is_plain && dropout.threshold > 0;
    bool is_capped = !is_plain && s->a->softcap != 0;
    int64_t position = dropout_position(s, column);
    int64_t stride = s->a->all_key_count;
    vec scale = vec_of((float)s->a->scale);
    vec largest = vec_load(b->largest + column, LANES);
    vec reciprocal = vec_load(b->reciprocal + column, LANES);
    vec expected = vec_load(b->expected + column, LANES) * scale;
    float *scores = s->scores.data + column;
    float *grads = s->spare.data + column;
    const float *slopes = s->slopes.data + column;
    interval keys = keys_of_vector(s, column);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        int64_t at = key * ATTENTION_BLOCK;
        vec weight = vec_probability(vec_load(scores + at, LANES) - largest) * reciprocal;
        vec kept = drops ? vec_dropout_factor(&dropout, position + key, stride) : vec_of(1);
        vec grad = weight * vec_fma(vec_load(grads + at, LANES) * kept, scale, -expected);
        vec_store(scores + at, weight * kept, LANES);
        vec_store(grads + at, is_capped ? grad * vec_load(slopes + at, LANES) : grad, LANES);
    }
}

/* Each key's row of `sums` gains a weighted sum of the queries' `rows`. */
static void add_over_queries(const score_block *s, const head_array *sums, float_rows weights,
                             float_rows rows, int64_t dim) {
    band_gemm_arguments product = {.a = weights,
                                   .b = rows,
                                   .out = rows_of_keys(s, sums),
                                   .rows = interval_length(s->keys),
                                   .columns = dim,
                                   .depth = interval_length(s->queries),
                                   .terms = band_transposed(band_of_block(s)),
                                   .wanted = band_of_all(),
                                   .accumulates = true};
    KERNEL(band_gemm)(&product);
}

/* Each query's row of `sums` gains a weighted sum of the keys' `rows`. */
static void add_over_keys(const score_block *s, const head_array *sums, float_rows weights,
                          float_rows rows, int64_t dim) {
    band_gemm_arguments product = {.a = weights,
                                   .is_a_transposed = true,
                                   .b = rows,
                                   .out = rows_of_queries(s, sums),
                                   .rows = interval_length(s->queries),
                                   .columns = dim,
                                   .depth = interval_length(s->keys),
                                   .terms = band_of_block(s),
                                   .wanted = band_of_all(),
                                   .accumulates = true};
    KERNEL(band_gemm)(&product);
}

static void differentiate_block(const backward_block *b) {
    const score_block *s = &b->s;
    const attention_arguments *a = s->a;
    load_rows(b->keys, rows_of_keys(s, &a->keys), interval_length(s->keys), a->head_dim);
    KERNEL(compute_scores)(s, b->keys);
    KERNEL(multiply_pairs)(s, s->spare, rows_of_keys(s, &a->values), b->grads_t, a->value_dim);
    for (int64_t column = 0; column < interval_length(s->queries); column += LANES) {
        if (a->dropout.threshold == 0 && a->softcap == 0)
            differentiate(b, column, true);
        else
            differentiate(b, column, false);
    }
    if (b->wants_keys) {
        add_over_queries(s, &a->value_grad, s->scores, b->grads, a->value_dim);
        add_over_queries(s, &a->key_grad, s->spare, b->queries, a->head_dim);
    }
    if (b->wants_queries)
        add_over_keys(s, &a->query_grad, s->spare, b->keys, a->head_dim);
}

static void differentiate_queries(backward_block *b, interval among_keys) {
    score_block *s = &b->s;
    if (b->wants_queries)
        clear_rows(rows_of_queries(s, &s->a->query_grad), interval_length(s->queries),
                   s->a->head_dim);
    load_query_block(b);
    interval keys = band_columns_of_any(attention_band(s->a), s->queries, among_keys);
    for (int64_t key = keys.begin; key < keys.end; key += ATTENTION_BLOCK) {
        s->keys = interval_part(keys, key, ATTENTION_BLOCK);
        differentiate_block(b);
    }
}

void KERNEL(attention_backward)(const void *arguments, piece whole) {
    const attention_part *part = arguments;
    const attention_arguments *a = part->of;
    float *memory = whole.scratch;
    backward_block b = {.s = take_score_block(&memory, part),
                        .wants_queries = part->job != ATTENTION_KEY_GRADS,
                        .wants_keys = part->job != ATTENTION_QUERY_GRADS};
    b.queries = take_rows(&memory, ATTENTION_BLOCK, a->head_dim);
    b.keys = take_rows(&memory, ATTENTION_BLOCK, a->head_dim);
    b.grads = take_rows(&memory, ATTENTION_BLOCK, a->value_dim);
    b.grads_t = take_transposed(&memory, a->value_dim);
    if (b.wants_keys) {
        b.s.keys = part->keys;
        clear_rows(rows_of_keys(&b.s, &a->key_grad), interval_length(part->keys), a->head_dim);
        clear_rows(rows_of_keys(&b.s, &a->value_grad), interval_length(part->keys), a->value_dim);
    }
    for (b.s.head = part->heads.begin; b.s.head < part->heads.end; b.s.head++) {
        for (int64_t row = part->queries.begin; row < part->queries.end; row += ATTENTION_BLOCK) {
            b.s.queries = interval_part(part->queries, row, ATTENTION_BLOCK);
            differentiate_queries(&b, part->keys);
        }
    }
}
