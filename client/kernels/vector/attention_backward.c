/* The backward pass of attention, which computes the weights again from each query's statistics.
 * Every gradient is one chain in ascending order, kept in its place in the result. So the blocks
 * decide no bit, and neither does whether one part or two compute the queries' and the keys'. */
#include "kernels/vector/attention_scores.h"
#include "kernels/vector/lane_sum.h"
#include "kernels/vector/probability.h"
#include "kernels/vector/threefry.h"

typedef struct backward_block {
    score_block s;
    bool wants_queries;
    bool wants_keys;
    int64_t unwritten_key; /* the first one whose gradients have not been begun */
    float_rows queries;
    float_rows grads; /* of the outputs */
    float_rows grads_t;
    float_rows padded_queries; /* scratch for padded_rows */
    float_rows padded_keys;
    float_rows padded_grads;
    float largest[ATTENTION_BLOCK];
    float reciprocal[ATTENTION_BLOCK];
    float expected[ATTENTION_BLOCK]; /* the weighted mean of a query's weights' gradients */
} backward_block;

static void load_query_block(backward_block *b) {
    const score_block *s = &b->s;
    const attention_arguments *a = s->a;
    int64_t count = interval_length(s->queries);
    b->queries =
        padded_rows(b->padded_queries, rows_of_queries(s, &a->queries), count, a->head_dim);
    b->grads = padded_rows(b->padded_grads, rows_of_queries(s, &a->grad), count, a->value_dim);
    KERNEL(load_queries)(s);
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

static void clear_rows(float_rows matrix, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        memset(row_of(matrix, row), 0, (size_t)columns * sizeof(float));
}

/* Begins the gradients of the keys before `end` at zero, unless they have been begun. */
static void begin_key_grads(backward_block *b, int64_t end) {
    if (end <= b->unwritten_key)
        return;
    score_block s = b->s;
    s.keys = (interval){.begin = b->unwritten_key, .end = end};
    clear_rows(rows_of_keys(&s, &s.a->key_grad), interval_length(s.keys), s.a->head_dim);
    clear_rows(rows_of_keys(&s, &s.a->value_grad), interval_length(s.keys), s.a->value_dim);
    b->unwritten_key = end;
}

/* The gradients of each key and its value gain a weighted sum over the queries. A block of new keys
 * needs no clearing. */
static void add_to_key_grads(backward_block *b) {
    const score_block *s = &b->s;
    bool is_new = s->keys.begin >= b->unwritten_key;
    begin_key_grads(b, is_new ? s->keys.begin : s->keys.end);
    b->unwritten_key = max_i64(b->unwritten_key, s->keys.end);
    band_gemm_arguments product = {.a = s->scores,
                                   .b = b->grads,
                                   .out = rows_of_keys(s, &s->a->value_grad),
                                   .rows = interval_length(s->keys),
                                   .columns = s->a->value_dim,
                                   .depth = interval_length(s->queries),
                                   .terms = band_transposed(band_of_block(s)),
                                   .wanted = band_of_all(),
                                   .accumulates = !is_new,
                                   .upcoming = s->upcoming};
    KERNEL(band_gemm)(&product);
    product.a = s->spare;
    product.b = b->queries;
    product.out = rows_of_keys(s, &s->a->key_grad);
    product.columns = s->a->head_dim;
    KERNEL(band_gemm)(&product);
}

static void differentiate_block(backward_block *b, bool is_first) {
    const score_block *s = &b->s;
    const attention_arguments *a = s->a;
    KERNEL(compute_scores)(s);
    KERNEL(multiply_pairs)(s, s->spare, rows_of_keys(s, &a->values), b->grads_t, a->value_dim);
    for (int64_t column = 0; column < interval_length(s->queries); column += LANES) {
        if (a->dropout.threshold == 0 && a->softcap == 0)
            differentiate(b, column, true);
        else
            differentiate(b, column, false);
    }
    if (b->wants_keys)
        add_to_key_grads(b);
    if (b->wants_queries) {
        float_rows keys = padded_rows(b->padded_keys, rows_of_keys(s, &a->keys),
                                      interval_length(s->keys), a->head_dim);
        KERNEL(sum_over_keys)
        (s, rows_of_queries(s, &a->query_grad), s->spare, keys, a->head_dim, !is_first);
    }
}

static void expect_following(const score_block *s) {
    const attention_arguments *a = s->a;
    score_block next = KERNEL(following_block)(s);
    s->upcoming->count = 0;
    expect_keys(&next, &a->key_grad, a->head_dim);
    expect_keys(&next, &a->value_grad, a->value_dim);
    expect_queries(&next, &a->query_grad, a->head_dim);
    expect_keys(&next, &a->values, a->value_dim);
    expect_keys(&next, &a->keys, a->head_dim);
    expect_queries(&next, &a->out, a->value_dim);
    expect_queries(&next, &a->grad, a->value_dim);
    expect_queries(&next, &a->queries, a->head_dim);
}

static void differentiate_queries(backward_block *b, interval among_keys) {
    score_block *s = &b->s;
    load_query_block(b);
    expect_following(s);
    interval keys = band_columns_of_any(attention_band(s->a), s->queries, among_keys);
    if (b->wants_queries && interval_length(keys) == 0)
        clear_rows(rows_of_queries(s, &s->a->query_grad), interval_length(s->queries),
                   s->a->head_dim);
    for (int64_t key = keys.begin; key < keys.end; key += ATTENTION_BLOCK) {
        s->keys = interval_part(keys, key, ATTENTION_BLOCK);
        differentiate_block(b, key == keys.begin);
    }
}

void KERNEL(attention_backward)(const void *arguments, piece whole) {
    const attention_part *part = arguments;
    const attention_arguments *a = part->of;
    float *memory = whole.scratch;
    prefetch_queue upcoming = {.pace = USUAL_PACE};
    backward_block b = {.s = take_score_block(&memory, part, &upcoming),
                        .wants_queries = part->job != ATTENTION_KEY_GRADS,
                        .wants_keys = part->job != ATTENTION_QUERY_GRADS,
                        .unwritten_key = part->keys.begin};
    b.padded_queries = take_rows(&memory, ATTENTION_BLOCK, a->head_dim);
    b.padded_keys = take_rows(&memory, ATTENTION_BLOCK, a->head_dim);
    b.padded_grads = take_rows(&memory, ATTENTION_BLOCK, a->value_dim);
    b.grads_t = take_transposed(&memory, a->value_dim);
    for (b.s.head = part->heads.begin; b.s.head < part->heads.end; b.s.head++) {
        for (int64_t row = part->queries.begin; row < part->queries.end; row += ATTENTION_BLOCK) {
            b.s.queries = interval_part(part->queries, row, ATTENTION_BLOCK);
            differentiate_queries(&b, part->keys);
        }
    }
    if (b.wants_keys)
        begin_key_grads(&b, part->keys.end);
}
