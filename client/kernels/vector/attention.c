/* Fused attention. Scores exist for one block of queries at a time, and under a causal mask only
 * up to that block's last key. Backward computes them again from each query's moments.
 *
 * A lane is a query, so the softmax runs down the keys and never across a vector. What lies in the
 * padding of a panel reaches only the padding of others. */
#include "kernels/vector/functions.h"
#include "kernels/vector/panel.h"
#include "kernels/vector/threefry.h"

enum { BLOCK = TILE_COLUMNS, BLOCK_VECTORS = BLOCK / LANES };
_Static_assert(ATTENTION_BLOCK % BLOCK == 0, "the scratch is large enough");

/* Panels named "turned" have a column for each query of the block. */
typedef struct workspace {
    const attention_arguments *a;
    int64_t batch;
    int64_t key_head;
    panel keys, key_grads;
    panel values, value_grads;

    /* The block of queries at hand: */
    int64_t head;
    int64_t first;
    int64_t count;
    int64_t visible;      /* keys that its last query sees */
    panel queries;        /* scaled */
    panel turned_queries; /* likewise */
    panel grads;
    panel turned_outputs; /* or in backward their gradients */
    panel turned_query_grads;
    panel scores;      /* a row for each key, or in backward for those of a run */
    panel score_grads; /* for those of a run; before that, the mask */
} workspace;

/* Keys whose scores stay in the first cache. */
typedef struct run {
    int64_t first;
    int64_t count;
} run;

static workspace lay_out(const attention_arguments *a, float *memory) {
    workspace w = {.a = a};
    w.queries = panel_take(&memory, BLOCK, a->width);
    w.turned_queries = panel_take(&memory, a->width, BLOCK);
    w.turned_query_grads = panel_take(&memory, a->width, BLOCK);
    w.grads = panel_take(&memory, BLOCK, a->value_width);
    w.turned_outputs = panel_take(&memory, a->value_width, BLOCK);
    w.score_grads = panel_take(&memory, ATTENTION_RUN, BLOCK);
    w.scores = panel_take(&memory, a->key_count, BLOCK);
    w.keys = panel_take(&memory, a->key_count, a->width);
    w.values = panel_take(&memory, a->key_count, a->value_width);
    w.key_grads = panel_take(&memory, a->key_count, a->width);
    w.value_grads = panel_take(&memory, a->key_count, a->value_width);
    return w;
}

static panel of_key_head(const workspace *w, const heads *of) {
    return (panel){.data = (float *)of->data + heads_offset(of, w->batch, w->key_head, 0),
                   .stride = of->row_stride};
}

static panel of_block(const workspace *w, const heads *of) {
    return (panel){.data = (float *)of->data + heads_offset(of, w->batch, w->head, w->first),
                   .stride = of->row_stride};
}

/* The place of the block's query `row` among all queries. */
static int64_t query_index(const workspace *w, int64_t row) {
    return (w->batch * w->a->head_count + w->head) * w->a->query_count + w->first + row;
}

static float *moments_of(const workspace *w, int64_t row) {
    return (float *)w->a->moments + 2 * query_index(w, row);
}

static run run_from(const workspace *w, int64_t key) {
    return (run){.first = key, .count = min_i64(ATTENTION_RUN, w->visible - key)};
}

/* out = each key's row times each query's column. */
static void multiply_by_keys(panel out, panel rows, run keys, panel turned, int64_t depth) {
    panel_multiply((panel_product){.a = panel_from_row(rows, keys.first),
                                   .b = turned,
                                   .out = out,
                                   .rows = keys.count,
                                   .depth = depth});
}

/* Each query's column gains a mix of the keys' rows. */
static void add_over_keys(panel turned, int64_t width, panel weights, panel rows, run keys) {
    panel_multiply((panel_product){.a = panel_from_row(rows, keys.first),
                                   .b = weights,
                                   .out = turned,
                                   .rows = width,
                                   .depth = keys.count,
                                   .transpose_a = true,
                                   .accumulate = true});
}

/* The other way: each key's row gains a mix of the queries' rows. */
static void add_over_queries(const workspace *w, panel sums, run keys, panel weights, panel rows) {
    panel_multiply((panel_product){.a = weights,
                                   .b = rows,
                                   .out = panel_from_row(sums, keys.first),
                                   .rows = keys.count,
                                   .depth = w->count,
                                   .accumulate = true});
}

static void load_queries(const workspace *w) {
    panel_copy(w->queries, of_block(w, &w->a->queries), w->count, w->a->width, (float)w->a->scale);
    panel_transpose(w->turned_queries, w->queries, w->count, w->a->width);
}

static void add_mask(const workspace *w, panel scores, run keys) {
    panel mask = of_block(w, &w->a->mask);
    mask.data += keys.first;
    panel_transpose(w->score_grads, mask, w->count, keys.count);
    for (int64_t i = 0; i < keys.count * BLOCK; i += LANES)
        vec_store(scores.data + i,
                  vec_load(scores.data + i, LANES) + vec_load(w->score_grads.data + i, LANES),
                  LANES);
}

/* Puts `fill` where a query comes before a key. */
static void hide_future(const workspace *w, panel scores, run keys, float fill) {
    for (int64_t key = max_i64(keys.first, w->first + 1); key < keys.first + keys.count; key++) {
        float *row = panel_row(scores, key - keys.first);
        for (int i = 0; i < BLOCK; i += LANES)
            vec_store(row + i,
                      vec_select(vec_lanes() + i < (int32_t)(key - w->first), vec_of(fill),
                                 vec_load(row + i, LANES)),
                      LANES);
    }
}

static void compute_scores(const workspace *w, panel scores, run keys) {
    multiply_by_keys(scores, w->keys, keys, w->turned_queries, w->a->width);
    if (w->a->mask.data)
        add_mask(w, scores, keys);
    if (w->a->causal)
        hide_future(w, scores, keys, -INFINITY);
}

/* Dropout's position for a run's first key and the block's query `row`. */
static int64_t position_of(const workspace *w, run keys, int64_t row) {
    return w->a->dropout.threshold == 0
               ? 0
               : attention_position(w->a, query_index(w, 0)) + row * w->a->key_count + keys.first;
}

/* Turns the scores of a vector of queries into weights that are not yet divided by their totals,
 * which it returns. */
static vec exponentiate(const workspace *w, run keys, int64_t row, vec largest) {
    const dropout_mask dropout = w->a->dropout;
    int64_t position = position_of(w, keys, row);
    float *scores = panel_row(w->scores, keys.first) + row;
    vec totals = {0};
    for (int64_t key = 0; key < keys.count; key++, scores += BLOCK) {
        vec weight = vec_exp(vec_load(scores, LANES) - largest);
        totals += weight;
        if (dropout.threshold > 0)
            weight *= vec_dropout_factor(&dropout, position + key, w->a->key_count);
        vec_store(scores, weight, LANES);
    }
    return totals;
}

/* 0 for a query that sees nothing. */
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

static void normalize(const workspace *w, int64_t row, vec largest, vec totals) {
    totals = vec_select(totals == 0, vec_of(1), totals);
    vec scale = 1 / totals;
    for (int64_t i = 0; i < w->a->value_width; i++) {
        float *outputs = panel_row(w->turned_outputs, i) + row;
        vec_store(outputs, vec_load(outputs, LANES) * scale, LANES);
    }
    vec logs = vec_select(totals < INFINITY, vec_log(totals), totals);
    float *moments = moments_of(w, row);
    for (int64_t lane = 0; lane < min_i64(LANES, w->count - row); lane++) {
        moments[2 * lane] = largest[lane];
        moments[2 * lane + 1] = logs[lane];
    }
}

static void attend(const workspace *w) {
    int64_t width = w->a->value_width;
    vec largest[BLOCK_VECTORS];
    vec totals[BLOCK_VECTORS] = {0};
    load_queries(w);
    for (int64_t key = 0; key < w->visible; key += ATTENTION_RUN)
        compute_scores(w, panel_from_row(w->scores, key), run_from(w, key));
    find_largest(w, largest);
    panel_clear(w->turned_outputs, width);
    for (int64_t key = 0; key < w->visible; key += ATTENTION_RUN) {
        run keys = run_from(w, key);
        for (int64_t row = 0; row < w->count; row += LANES)
            totals[row / LANES] += exponentiate(w, keys, row, largest[row / LANES]);
        add_over_keys(w->turned_outputs, width, panel_from_row(w->scores, key), w->values, keys);
    }
    for (int64_t row = 0; row < w->count; row += LANES)
        normalize(w, row, largest[row / LANES], totals[row / LANES]);
    panel_transpose(of_block(w, &w->a->out), w->turned_outputs, width, w->count);
}

/* What backward needs of each query of a block. */
typedef struct summary {
    float largest[BLOCK];
    float log_total[BLOCK];
    float expected[BLOCK]; /* the mean of its weights' gradients */
} summary;

static void summarize(const workspace *w, summary *out) {
    int64_t width = w->a->value_width;
    for (int64_t row = 0; row < w->count; row++) {
        const float *grad = panel_row(w->grads, row);
        const float *output = panel_row(of_block(w, &w->a->out), row);
        vec total = {0};
        for (int64_t i = 0; i < width; i += LANES)
            total = vec_fma(vec_load(grad + i, width - i), vec_load(output + i, width - i), total);
        out->largest[row] = moments_of(w, row)[0];
        out->log_total[row] = moments_of(w, row)[1];
        out->expected[row] = vec_total(total);
    }
}

/* For a vector of queries: turns the scores into the weights that forward used, and those weights'
 * gradients into the scores'. */
static void differentiate(const workspace *w, run keys, int64_t row, const summary *known) {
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
                       ? vec_dropout_factor(&dropout, position + key, w->a->key_count)
                       : vec_of(1);
        vec_store(scores, weight * kept, LANES);
        vec_store(grads, weight * vec_fma(vec_load(grads, LANES), kept, -expected), LANES);
    }
}

static void attend_backward(const workspace *w) {
    const attention_arguments *a = w->a;
    summary known = {0};
    load_queries(w);
    panel_copy(w->grads, of_block(w, &a->grad), w->count, a->value_width, 1);
    panel_transpose(w->turned_outputs, w->grads, w->count, a->value_width);
    summarize(w, &known);
    panel_clear(w->turned_query_grads, a->width);
    for (int64_t key = 0; key < w->visible; key += ATTENTION_RUN) {
        run keys = run_from(w, key);
        compute_scores(w, w->scores, keys);
        multiply_by_keys(w->score_grads, w->values, keys, w->turned_outputs, a->value_width);
        for (int64_t row = 0; row < w->count; row += LANES)
            differentiate(w, keys, row, &known);
        if (a->causal)
            hide_future(w, w->score_grads, keys, 0);
        add_over_queries(w, w->value_grads, keys, w->scores, w->grads);
        add_over_queries(w, w->key_grads, keys, w->score_grads, w->queries);
        add_over_keys(w->turned_query_grads, a->width, w->score_grads, w->keys, keys);
    }
    panel_transpose(w->queries, w->turned_query_grads, a->width, w->count);
    panel_copy(of_block(w, &a->query_grad), w->queries, w->count, a->width, (float)a->scale);
}

/* Visits the queries of every head that shares the key head. */
static void for_each_block(workspace *w, int64_t item, void (*visit)(const workspace *)) {
    const attention_arguments *a = w->a;
    w->batch = item / a->key_head_count;
    w->key_head = item % a->key_head_count;
    panel_copy(w->keys, of_key_head(w, &a->keys), a->key_count, a->width, 1);
    panel_copy(w->values, of_key_head(w, &a->values), a->key_count, a->value_width, 1);
    int64_t group = a->head_count / a->key_head_count;
    for (w->head = w->key_head * group; w->head < (w->key_head + 1) * group; w->head++) {
        for (w->first = 0; w->first < a->query_count; w->first += BLOCK) {
            w->count = min_i64(BLOCK, a->query_count - w->first);
            w->visible = a->causal ? min_i64(w->first + w->count, a->key_count) : a->key_count;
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
        panel_copy(of_key_head(&w, &a->key_grad), w.key_grads, a->key_count, a->width, 1);
        panel_copy(of_key_head(&w, &a->value_grad), w.value_grads, a->key_count, a->value_width, 1);
    }
}
