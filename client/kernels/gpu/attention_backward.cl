/* The backward pass of attention, which computes the weights again from each query's statistics.
 * Every gradient is one chain in ascending order, so it belongs to one thread: one kernel's blocks
 * own queries, and another's own keys and values. */
#include "kernels/gpu/attention_scores.cl"
#include "kernels/gpu/row_sum.cl"

/* expected [batch, heads, queries] = dot(grad, out) * scale, which is the weighted mean of the
 * gradients of a query's weights. */
KERNEL(ROW_THREADS)
attention_expected(READ_ONLY(grad), READ_ONLY(out), BUFFER(expected), attention_problem p) {
    BIND(const float, grad);
    BIND(const float, out);
    BIND(float, expected);
    SHARED row_lanes lanes;
    int64_t rows = (int64_t)p.batch * p.head_count * p.query_count;
    int64_t row = row_to_read(rows);
    int query = (int)(row % p.query_count);
    int head = (int)(row / p.query_count % p.head_count);
    int batch = (int)(row / p.query_count / p.head_count);
    grad += offset_of_row(p.grad, batch, head, query);
    out += offset_of_row(p.out, batch, head, query);
    row_sum sum = row_sum_over(p.value_dim);
    do {
        FOR_EACH_TERM (i, sum)
            sum.lane = fmaf(grad[i], out[i], sum.lane);
    } while (row_sum_end_run(&sum, &lanes));
    if (has_own_row(rows) && lane_index() == 0)
        expected[row] = sum.total * p.scale;
}

/* ---- One tile of scores ---- */

typedef struct backward_inputs {
    GLOBAL float *queries;
    GLOBAL float *keys;
    GLOBAL float *values;
    GLOBAL float *mask;
    GLOBAL float *stats;
    GLOBAL float *grad;
    GLOBAL float *expected;
} backward_inputs;

#define BACKWARD_PARAMETERS                                                                    \
    READ_ONLY(queries), READ_ONLY(keys), READ_ONLY(values), READ_ONLY(mask), READ_ONLY(stats), \
        READ_ONLY(grad), READ_ONLY(expected), READ_ONLY(documents)

/* Declares `documents`, and the other BACKWARD_PARAMETERS as the backward_inputs `name`. */
#define BIND_BACKWARD_INPUTS(name)        \
    BIND(float, queries);                 \
    BIND(float, keys);                    \
    BIND(float, values);                  \
    BIND(float, mask);                    \
    BIND(float, stats);                   \
    BIND(float, grad);                    \
    BIND(float, expected);                \
    BIND(const document_tile, documents); \
    const backward_inputs name = {queries, keys, values, mask, stats, grad, expected}

typedef struct ALIGNED(16) query_statistics {
    float largest;
    float reciprocal;
    float expected;
} query_statistics;

/* The barriers of the products come between this and the reading. */
DEVICE void load_statistics(LOCAL query_statistics *statistics, const score_tile *s,
                            const backward_inputs *in) {
    const attention_problem *p = s->p;
    if (thread_index() >= TILE)
        return;
    int query = s->first_query + thread_index();
    int64_t at = offset_of_row(p->stats, s->batch, s->head, s->start + query);
    int64_t row = ((int64_t)s->batch * p->head_count + s->head) * p->query_count + s->start + query;
    bool exists = query < s->query_count;
    statistics[thread_index()].largest = exists ? in->stats[at] : 0;
    statistics[thread_index()].reciprocal = exists ? in->stats[at + 1] : 0;
    statistics[thread_index()].expected = exists ? in->expected[row] : 0;
}

typedef struct tile_gradients {
    fragment weights; /* with which forward took the values */
    fragment grads;   /* of the products of queries and keys */
} tile_gradients;

/* Turns a score into its weight, and the gradient of that into the one of the product. */
DEVICE void differentiate_score(float *weight, float *grad, const score_tile *s,
                                const LOCAL query_statistics *of_query, float keep, float slope) {
    float undropped = vec_probability(*weight - of_query->largest) * of_query->reciprocal;
    *grad = undropped * fmaf(*grad * keep, s->p->scale, -of_query->expected) * slope;
    *weight = undropped * keep;
}

/* These two take `t` with the products of queries and keys, and the gradients of the weights. */
DEVICE void differentiate_plain(tile_gradients *t, const score_tile *s,
                                const LOCAL query_statistics *statistics) {
    FOR_EACH_ELEMENT (r, c)
        differentiate_score(&t->weights.at[r][c], &t->grads.at[r][c], s,
                            statistics + query_at(s, r, c), 1, 1);
}

/* With a cap, a mask or dropout. Each tile is used as add_to_gradient will use it. */
DEVICE void differentiate_any(LOCAL shared_tiles *tiles, tile_gradients *t, const score_tile *s,
                              GLOBAL float *mask, const LOCAL query_statistics *statistics) {
    write_pairs(tiles->left, &t->weights);
    write_vectors(tiles->right, &t->grads);
    NO_UNROLL for (int r = 0; r < THREAD_ROWS; r++) {
        float keep[QUAD] = {1, 1, 1, 1};
        if (s->p->dropout_threshold > 0)
            FOR_EACH_COLUMN (c)
                keep[c] = dropout_factor(s, r, c);
        FOR_EACH_COLUMN (c) {
            float slope;
            float weight = score_of(s, mask, r, c, *pair_in(tiles->left, r, c), &slope);
            float grad = quad_in(tiles->right, r)[c];
            differentiate_score(&weight, &grad, s, statistics + query_at(s, r, c), keep[c], slope);
            *pair_in(tiles->left, r, c) = weight;
            quad_in(tiles->right, r)[c] = grad;
        }
    }
    read_pairs(&t->weights, tiles->left);
    read_vectors(&t->grads, tiles->right);
}

DEVICE void differentiate_tile(LOCAL shared_tiles *tiles, tile_gradients *t, const score_tile *s,
                               const backward_inputs *in,
                               const LOCAL query_statistics *statistics) {
    const attention_problem *p = s->p;
    matrix_view grad = rows_of_queries(s, in->grad, p->grad, p->value_dim);
    matrix_view values = rows_of_keys(s, in->values, p->values, p->value_dim);
    if (s->has_key_rows)
        multiply_pairs(tiles, &t->grads, values, 1, grad, 1);
    else
        multiply_pairs(tiles, &t->grads, grad, 1, values, 1);
    multiply_queries_and_keys(tiles, &t->weights, s, in->queries, in->keys);
    if (p->is_capped || p->has_mask || p->dropout_threshold > 0)
        differentiate_any(tiles, t, s, in->mask, statistics);
    else
        differentiate_plain(t, s, statistics);
}

/* ---- All tiles ---- */

DEVICE void add_to_gradient(LOCAL shared_tiles *tiles, running_result *gradient,
                            const fragment *weights, matrix_view terms, tile_step now) {
    write_pairs(tiles->left, weights);
    int column = 0;
    do {
        resume_columns(tiles, gradient, column, now);
        add_weighted_rows(tiles, &gradient->sums, from_column(terms, column), now.band);
        suspend_columns(tiles, gradient, column, now);
        column += TILE;
    } while (column < terms.columns);
}

KERNEL_BOUNDS(ATTENTION_THREADS, 3)
attention_query_grads(BACKWARD_PARAMETERS, BUFFER(query_grad), attention_problem p) {
    BIND_BACKWARD_INPUTS(in);
    BIND(float, query_grad);
    SHARED shared_tiles tiles;
    SHARED query_statistics statistics[TILE];

    score_tile s = tile_of_block(&p, documents, false);
    token_range seen = keys_in_sight(&s);
    running_result of_queries;
    start_result(&of_queries, rows_of_queries(&s, query_grad, p.query_grad, p.head_dim));
    load_statistics(statistics, &s, &in);
    s.first_key = seen.begin;
    tile_step now;
    do {
        now.band = band_of_tile(&s, seen);
        now.is_first = s.first_key == seen.begin;
        now.is_last = s.first_key + TILE >= seen.end;
        tile_gradients t;
        differentiate_tile(&tiles, &t, &s, &in, statistics);
        add_to_gradient(&tiles, &of_queries, &t.grads, rows_of_keys(&s, keys, p.keys, p.head_dim),
                        now);
        s.first_key += TILE;
    } while (!now.is_last);
}

/* The chains run over the heads that share the keys, and within each head over the queries. */
KERNEL_BOUNDS(ATTENTION_THREADS, 2)
attention_key_grads(BACKWARD_PARAMETERS, BUFFER(key_grad), BUFFER(value_grad),
                    attention_problem p) {
    BIND_BACKWARD_INPUTS(in);
    BIND(float, key_grad);
    BIND(float, value_grad);
    SHARED shared_tiles tiles;
    SHARED query_statistics statistics[TILE];

    score_tile s = tile_of_block(&p, documents, true);
    token_range seers = queries_in_sight(&s);
    int end_head = s.head + p.head_count / p.kv_head_count;
    running_result of_keys;
    running_result of_values;
    start_result(&of_keys, rows_of_keys(&s, key_grad, p.key_grad, p.head_dim));
    start_result(&of_values, rows_of_keys(&s, value_grad, p.value_grad, p.value_dim));
    s.first_query = seers.begin;
    tile_step now;
    now.is_first = true;
    do {
        bool ends_head = s.first_query + TILE >= seers.end;
        now.band = band_of_tile(&s, seers);
        now.is_last = ends_head && s.head + 1 >= end_head;
        load_statistics(statistics, &s, &in);
        tile_gradients t;
        differentiate_tile(&tiles, &t, &s, &in, statistics);
        add_to_gradient(&tiles, &of_values, &t.weights,
                        rows_of_queries(&s, grad, p.grad, p.value_dim), now);
        add_to_gradient(&tiles, &of_keys, &t.grads,
                        rows_of_queries(&s, queries, p.queries, p.head_dim), now);
        s.head += ends_head;
        s.first_query = ends_head ? seers.begin : s.first_query + TILE;
        now.is_first = false;
    } while (!now.is_last);
}
