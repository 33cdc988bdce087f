/* The vector fused attention. Scores exist for one block of queries at a time, and under a causal
 * mask only up to that block's last key. Backward computes them again from each query's softmax
 * statistics.
 *
 * A lane is a query, so the softmax runs down the keys and never across a vector. What lies in the
 * padding of a panel reaches only the padding of others. */
#include "kernels/nn/attention.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/panel.h"
#include "kernels/vector/threefry.h"

enum { BLOCK = TILE_COLUMNS, BLOCK_VECTORS = BLOCK / LANES };
_Static_assert(ATTENTION_QUERY_BLOCK % BLOCK == 0, "the scratch is large enough");

/* A thread's scratch, and its place in the work. Panels whose names end in _t are transposed: they
 * have a column for each query of the block. */
typedef struct workspace {
    const attention_arguments *a;
    int64_t batch;
    int64_t kv_head;
    panel keys, key_grads;
    panel values, value_grads;

    /* The block of queries at hand: */
    int64_t head;
    int64_t first;
    int64_t count;
    int64_t visible; /* how many keys its last query sees */
    panel queries;   /* times the scale */
    panel queries_t; /* times the scale */
    panel grads;
    panel outputs_t; /* in backward, the outputs' gradients */
    panel query_grads_t;
    panel scores;      /* a row for each key, or in backward for each of a key block */
    panel score_grads; /* a row for each key of a block; before that, the mask */
} workspace;

/* Keys whose scores stay in the L1 cache together. */
typedef struct key_block {
    int64_t first;
    int64_t count;
} key_block;

static workspace lay_out(const attention_arguments *a, float *memory) {
    workspace w = {.a = a};
    w.queries = panel_take(&memory, BLOCK, a->head_dim);
    w.queries_t = panel_take(&memory, a->head_dim, BLOCK);
    w.query_grads_t = panel_take(&memory, a->head_dim, BLOCK);
    w.grads = panel_take(&memory, BLOCK, a->value_dim);
    w.outputs_t = panel_take(&memory, a->value_dim, BLOCK);
    w.score_grads = panel_take(&memory, ATTENTION_KEY_BLOCK, BLOCK);
    w.scores = panel_take(&memory, a->key_count, BLOCK);
    w.keys = panel_take(&memory, a->key_count, a->head_dim);
    w.values = panel_take(&memory, a->key_count, a->value_dim);
    w.key_grads = panel_take(&memory, a->key_count, a->head_dim);
    w.value_grads = panel_take(&memory, a->key_count, a->value_dim);
    return w;
}

static panel of_kv_head(const workspace *w, const head_array *of) {
    return (panel){.data = (float *)of->data + head_array_offset(of, w->batch, w->kv_head, 0),
                   .stride = of->row_stride};
}

static panel of_block(const workspace *w, const head_array *of) {
    return (panel){.data = (float *)of->data + head_array_offset(of, w->batch, w->head, w->first),
                   .stride = of->row_stride};
}

static float *stats_of(const workspace *w, int64_t row) {
    return panel_row(of_block(w, &w->a->stats), row);
}

static key_block key_block_from(const workspace *w, int64_t key) {
    return (key_block){.first = key, .count = min_i64(ATTENTION_KEY_BLOCK, w->visible - key)};
}

/* out = each key's row times each query's column. */
static void multiply_by_keys(panel out, panel rows, key_block keys, panel transposed,
                             int64_t depth) {
    panel_gemm((panel_gemm_arguments){.a = panel_from_row(rows, keys.first),
                                      .b = transposed,
                                      .out = out,
                                      .rows = keys.count,
                                      .depth = depth});
}

/* Each query's column of `transposed` gains a weighted sum of the keys' rows. */
static void add_over_keys(panel transposed, int64_t dim, panel weights, panel rows,
                          key_block keys) {
    panel_gemm((panel_gemm_arguments){.a = panel_from_row(rows, keys.first),
                                      .b = weights,
                                      .out = transposed,
                                      .rows = dim,
                                      .depth = keys.count,
                                      .transpose_a = true,
                                      .accumulate = true});
}

/* Each key's row of `sums` gains a weighted sum of the queries' rows. */
static void add_over_queries(const workspace *w, panel sums, key_block keys, panel weights,
                             panel rows) {
    panel_gemm((panel_gemm_arguments){.a = weights,
                                      .b = rows,
                                      .out = panel_from_row(sums, keys.first),
                                      .rows = keys.count,
                                      .depth = w->count,
                                      .accumulate = true});
}

static void load_queries(const workspace *w) {
    panel_copy(w->queries, of_block(w, &w->a->queries), w->count, w->a->head_dim,
               (float)w->a->scale);
    panel_transpose(w->queries_t, w->queries, w->count, w->a->head_dim);
}

static void add_mask(const workspace *w, panel scores, key_block keys) {
    panel mask = of_block(w, &w->a->mask);
    mask.data += keys.first;
    panel_transpose(w->score_grads, mask, w->count, keys.count);
    for (int64_t i = 0; i < keys.count * BLOCK; i += LANES)
        vec_store(scores.data + i,
                  vec_load(scores.data + i, LANES) + vec_load(w->score_grads.data + i, LANES),
                  LANES);
}

/* Puts `fill` where a query comes before a key. */
static void apply_causal_mask(const workspace *w, panel scores, key_block keys, float fill) {
    int64_t first_query = w->first + w->a->query_offset;
    for (int64_t key = max_i64(keys.first, first_query + 1); key < keys.first + keys.count; key++) {
        float *row = panel_row(scores, key - keys.first);
        for (int i = 0; i < BLOCK; i += LANES)
            vec_store(row + i,
                      vec_select(vec_lanes() + i < (int32_t)(key - first_query), vec_of(fill),
                                 vec_load(row + i, LANES)),
                      LANES);
    }
}

static void compute_scores(const workspace *w, panel scores, key_block keys) {
    multiply_by_keys(scores, w->keys, keys, w->queries_t, w->a->head_dim);
    if (w->a->mask.data)
        add_mask(w, scores, keys);
    if (w->a->causal)
        apply_causal_mask(w, scores, keys, -INFINITY);
}

/* Dropout's position for a key block's first key and the block's query `row`. */
static int64_t position_of(const workspace *w, key_block keys, int64_t row) {
    return attention_position(w->a, w->batch, w->head, w->first + row) + keys.first;
}

/* Turns the scores of a vector of queries into weights that are not yet divided by their totals,
 * which it returns. */
static vec exponentiate(const workspace *w, key_block keys, int64_t row, vec largest) {
    const dropout_mask dropout = w->a->dropout;
    int64_t position = position_of(w, keys, row);
    float *scores = panel_row(w->scores, keys.first) + row;
    vec totals = {0};
    for (int64_t key = 0; key < keys.count; key++, scores += BLOCK) {
        vec weight = vec_exp(vec_load(scores, LANES) - largest);
        totals += weight;
        if (dropout.threshold > 0)
            weight *= vec_dropout_factor(&dropout, position + key, w->a->all_key_count);
        vec_store(scores, weight, LANES);
    }
    return totals;
}

/* Finds each query's largest score, or 0 for a query that sees no key. */
static void find_largest(const workspace *w, vec largest[BLOCK_VECTORS]) {
    for (int v = 0; v < BLOCK_VECTORS; v++)
        largest[v] = vec_of(-INFINITY);
    for (int64_t key = 0; key < w->visible; key++)
        for (int v = 0; v < BLOCK_VECTORS; v++)
            largest[v] =
                vec_max(largest[v], vec_load(panel_row(w->scores, key) + v * LANES, LANES));
    for (int v = 0; v < BLOCK_VECTORS; v++)
        largest[v] = vec_select(largest[v] == -INFINITY, vec_of(0), largest[v]);
}

/* Divides the outputs of a vector of queries by their totals, and stores their statistics. */
static void normalize(const workspace *w, int64_t row, vec largest, vec totals) {
    totals = vec_select(totals == 0, vec_of(1), totals);
    vec scale = 1 / totals;
    for (int64_t i = 0; i < w->a->value_dim; i++) {
        float *outputs = panel_row(w->outputs_t, i) + row;
        vec_store(outputs, vec_load(outputs, LANES) * scale, LANES);
    }
    vec logs = vec_select(totals < INFINITY, vec_log(totals), totals);
    for (int64_t lane = 0; lane < min_i64(LANES, w->count - row); lane++) {
        stats_of(w, row + lane)[0] = largest[lane];
        stats_of(w, row + lane)[1] = logs[lane];
    }
}

static void attend(const workspace *w) {
    int64_t dim = w->a->value_dim;
    vec largest[BLOCK_VECTORS];
    vec totals[BLOCK_VECTORS] = {0};
    load_queries(w);
    for (int64_t key = 0; key < w->visible; key += ATTENTION_KEY_BLOCK)
        compute_scores(w, panel_from_row(w->scores, key), key_block_from(w, key));
    find_largest(w, largest);
    panel_clear(w->outputs_t, dim);
    for (int64_t key = 0; key < w->visible; key += ATTENTION_KEY_BLOCK) {
        key_block keys = key_block_from(w, key);
        for (int64_t row = 0; row < w->count; row += LANES)
            totals[row / LANES] += exponentiate(w, keys, row, largest[row / LANES]);
        add_over_keys(w->outputs_t, dim, panel_from_row(w->scores, key), w->values, keys);
    }
    for (int64_t row = 0; row < w->count; row += LANES)
        normalize(w, row, largest[row / LANES], totals[row / LANES]);
    panel_transpose(of_block(w, &w->a->out), w->outputs_t, dim, w->count);
}

/* What backward needs of each query of a block. */
typedef struct query_stats {
    float largest[BLOCK];
    float log_total[BLOCK];
    float expected[BLOCK]; /* the weighted mean of its weights' gradients; FlashAttention's D */
} query_stats;

static void load_stats(const workspace *w, query_stats *out) {
    int64_t dim = w->a->value_dim;
    for (int64_t row = 0; row < w->count; row++) {
        const float *grad = panel_row(w->grads, row);
        const float *output = panel_row(of_block(w, &w->a->out), row);
        vec total = {0};
        for (int64_t i = 0; i < dim; i += LANES)
            total = vec_fma(vec_load(grad + i, dim - i), vec_load(output + i, dim - i), total);
        out->largest[row] = stats_of(w, row)[0];
        out->log_total[row] = stats_of(w, row)[1];
        out->expected[row] = vec_total(total);
    }
}

/* For a vector of queries: turns the scores into the weights that forward used, and those weights'
 * gradients into the scores'. */
static void differentiate(const workspace *w, key_block keys, int64_t row,
                          const query_stats *known) {
    const dropout_mask dropout = w->a->dropout;
    int64_t position = position_of(w, keys, row);
    vec largest = vec_load(known->largest + row, LANES);
    vec log_total = vec_load(known->log_total + row, LANES);
    vec expected = vec_load(known->expected + row, LANES);
    float *scores = w->scores.data + row;
    float *grads = w->score_grads.data + row;
    for (int64_t key = 0; key < keys.count; key++, scores += BLOCK, grads += BLOCK) {
        vec weight = vec_exp(vec_load(scores, LANES) - largest - log_total);
        vec kept = dropout.threshold > 0
                       ? vec_dropout_factor(&dropout, position + key, w->a->all_key_count)
                       : vec_of(1);
        vec_store(scores, weight * kept, LANES);
        vec_store(grads, weight * vec_fma(vec_load(grads, LANES), kept, -expected), LANES);
    }
}

static void attend_backward(const workspace *w) {
    const attention_arguments *a = w->a;
    query_stats known = {0};
    load_queries(w);
    panel_copy(w->grads, of_block(w, &a->grad), w->count, a->value_dim, 1);
    panel_transpose(w->outputs_t, w->grads, w->count, a->value_dim);
    load_stats(w, &known);
    panel_clear(w->query_grads_t, a->head_dim);
    for (int64_t key = 0; key < w->visible; key += ATTENTION_KEY_BLOCK) {
        key_block keys = key_block_from(w, key);
        compute_scores(w, w->scores, keys);
        multiply_by_keys(w->score_grads, w->values, keys, w->outputs_t, a->value_dim);
        for (int64_t row = 0; row < w->count; row += LANES)
            differentiate(w, keys, row, &known);
        if (a->causal)
            apply_causal_mask(w, w->score_grads, keys, 0);
        add_over_queries(w, w->value_grads, keys, w->scores, w->grads);
        add_over_queries(w, w->key_grads, keys, w->score_grads, w->queries);
        add_over_keys(w->query_grads_t, a->head_dim, w->score_grads, w->keys, keys);
    }
    panel_transpose(w->queries, w->query_grads_t, a->head_dim, w->count);
    panel_copy(of_block(w, &a->query_grad), w->queries, w->count, a->head_dim, (float)a->scale);
}

/* Copies a KV head's rows together, which pays if several blocks of queries read them. Otherwise,
 * as for a token that follows a long cache, they are read where they are. */
static void load_kv_head(workspace *w, int64_t item) {
    const attention_arguments *a = w->a;
    w->batch = item / a->kv_head_count;
    w->kv_head = item % a->kv_head_count;
    bool are_panels = a->keys.row_stride > 0 && a->values.row_stride > 0; /* not broadcast */
    if (a->query_count <= BLOCK && are_panels) {
        w->keys = of_kv_head(w, &a->keys);
        w->values = of_kv_head(w, &a->values);
        return;
    }
    panel_copy(w->keys, of_kv_head(w, &a->keys), a->key_count, a->head_dim, 1);
    panel_copy(w->values, of_kv_head(w, &a->values), a->key_count, a->value_dim, 1);
}

/* Visits the queries of every head that shares the KV head. */
static void for_each_block(workspace *w, int64_t item, void (*visit)(const workspace *)) {
    const attention_arguments *a = w->a;
    load_kv_head(w, item);
    int64_t group = a->head_count / a->kv_head_count;
    for (w->head = w->kv_head * group; w->head < (w->kv_head + 1) * group; w->head++) {
        for (w->first = 0; w->first < a->query_count; w->first += BLOCK) {
            w->count = min_i64(BLOCK, a->query_count - w->first);
            w->visible = attention_visible_keys(a, w->first + w->count - 1);
            visit(w);
        }
    }
}

void KERNEL(attention)(const void *arguments, piece part) {
    workspace w = lay_out(arguments, part.scratch);
    for (int64_t item = part.begin; item < part.end; item++)
        for_each_block(&w, item, attend);
}

void KERNEL(attention_backward)(const void *arguments, piece part) {
    const attention_arguments *a = arguments;
    workspace w = lay_out(a, part.scratch);
    for (int64_t item = part.begin; item < part.end; item++) {
        panel_clear(w.key_grads, a->key_count);
        panel_clear(w.value_grads, a->key_count);
        for_each_block(&w, item, attend_backward);
        panel_copy(of_kv_head(&w, &a->key_grad), w.key_grads, a->key_count, a->head_dim, 1);
        panel_copy(of_kv_head(&w, &a->value_grad), w.value_grads, a->key_count, a->value_dim, 1);
    }
}
