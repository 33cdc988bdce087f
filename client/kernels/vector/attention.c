/* Fused attention. Scores exist for one block of queries at a time, and under a causal mask only
 * up to that block's last key. Backward computes them again from each query's moments. */
#include "kernels/vector/functions.h"
#include "kernels/vector/panel.h"
#include "kernels/vector/threefry.h"

_Static_assert(ATTENTION_BLOCK % TILE_ROWS == 0 && ATTENTION_LENGTH_STEP % TILE_ROWS == 0, "rows");
_Static_assert(ATTENTION_WIDTH_STEP % TILE_COLUMNS == 0 &&
                   ATTENTION_LENGTH_STEP % TILE_COLUMNS == 0,
               "columns");

/* Panels are padded to whole tiles. The padding is never part of a sum, so it spoils only the
 * padding of results; it starts as zeros because garbage can be slow to multiply. */
typedef struct workspace {
    const attention_arguments *a;
    int64_t batch;
    int64_t key_head;
    int64_t padded_keys;
    panel keys, keys_transposed, key_grads;
    panel values, values_transposed, value_grads;

    /* The block of queries at hand: */
    int64_t head;
    int64_t first;
    int64_t count;
    int64_t rows;    /* `count` in whole tiles */
    int64_t visible; /* keys that its last query sees */
    int64_t columns; /* those in whole tiles, either way up */
    panel queries, query_grads;
    panel outputs; /* or in backward their gradients */
    panel scores, score_grads;
} workspace;

static workspace lay_out(const attention_arguments *a, float *memory, bool backward) {
    workspace w = {.a = a, .padded_keys = round_up(a->key_count, ATTENTION_LENGTH_STEP)};
    int64_t width = round_up(a->width, TILE_COLUMNS);
    int64_t value_width = round_up(a->value_width, TILE_COLUMNS);
    int64_t length = w.padded_keys + TILE_COLUMNS; /* staggers the rows across the cache's sets */
    float *start = memory;
    w.keys_transposed = panel_take(&memory, width, length);
    w.queries = panel_take(&memory, ATTENTION_BLOCK, width);
    w.outputs = panel_take(&memory, ATTENTION_BLOCK, value_width);
    w.scores = panel_take(&memory, ATTENTION_BLOCK, length);
    if (backward) {
        w.keys = panel_take(&memory, w.padded_keys, width);
        w.values_transposed = panel_take(&memory, value_width, length);
    } else {
        w.values = panel_take(&memory, w.padded_keys, value_width);
    }
    memset(start, 0, (size_t)(memory - start) * sizeof *memory);
    w.key_grads = panel_take(&memory, w.padded_keys, width);
    w.value_grads = panel_take(&memory, w.padded_keys, value_width);
    w.query_grads = panel_take(&memory, ATTENTION_BLOCK, width);
    w.score_grads = panel_take(&memory, ATTENTION_BLOCK, length);
    return w;
}

static panel of_key_head(const workspace *w, const heads *of) {
    return (panel){(float *)of->data + heads_offset(of, w->batch, w->key_head, 0), of->row_stride};
}

static panel of_block(const workspace *w, const heads *of) {
    return (panel){(float *)of->data + heads_offset(of, w->batch, w->head, w->first),
                   of->row_stride};
}

/* The place of the block's query `row` among all queries. */
static int64_t query_index(const workspace *w, int64_t row) {
    return (w->batch * w->a->head_count + w->head) * w->a->query_count + w->first + row;
}

static int64_t visible_keys(const workspace *w, int64_t row) {
    return w->a->causal ? min_i64(w->first + row + 1, w->a->key_count) : w->a->key_count;
}

static void clear_from(float *row, int64_t start, int64_t end) {
    if (start < end)
        memset(row + start, 0, (size_t)(end - start) * sizeof *row);
}

/* out = the block's rows times a transposed panel, for every visible key. */
static void multiply_by_keys(const workspace *w, panel out, panel rows, panel transposed,
                             int64_t depth) {
    panel_multiply((panel_product){rows, transposed, out, w->rows, w->columns, depth});
}

/* out = a weight for each of the block's queries and each key, times a row for each key. */
static void mix_over_keys(const workspace *w, panel out, panel weights, panel rows) {
    panel_multiply((panel_product){weights, rows, out, w->rows, out.stride, w->visible});
}

/* The same weights the other way: each key's row gains a mix of the block's rows. */
static void add_over_queries(const workspace *w, panel sums, panel weights, panel rows) {
    panel_multiply((panel_product){weights, rows, sums, round_up(w->visible, TILE_ROWS),
                                   sums.stride, w->count, .transpose_a = true, .accumulate = true});
}

static void compute_scores(const workspace *w) {
    const attention_arguments *a = w->a;
    panel_copy(w->queries, of_block(w, &a->queries), w->count, a->width);
    for (int64_t i = 0; i < w->count * w->queries.stride; i += LANES)
        vec_store(w->queries.data + i, vec_load(w->queries.data + i, LANES) * (float)a->scale,
                  LANES);
    multiply_by_keys(w, w->scores, w->queries, w->keys_transposed, a->width);
    for (int64_t row = 0; a->mask.data && row < w->count; row++) {
        float *scores = panel_row(w->scores, row);
        const float *mask = panel_row(of_block(w, &a->mask), row);
        for (int64_t i = 0; i < w->visible; i += LANES)
            vec_store(scores + i, vec_load(scores + i, LANES) + vec_load(mask + i, w->visible - i),
                      LANES);
    }
}

/* Turns a row of scores into weights that are not yet divided by their total, which it returns. */
static float exponentiate_row(const workspace *w, int64_t row) {
    const dropout_mask dropout = w->a->dropout;
    float *scores = panel_row(w->scores, row);
    int64_t visible = visible_keys(w, row);
    int64_t position = attention_position(w->a, query_index(w, row));
    float largest = vec_largest_of(scores, visible);
    if (largest == -INFINITY)
        largest = 0;
    vec totals = {0};
    for (int64_t i = 0; i < visible; i += LANES) {
        vec weight = vec_first(vec_exp(vec_load(scores + i, LANES) - largest), visible - i, 0);
        totals += weight;
        if (dropout.threshold > 0)
            weight *= vec_dropout_factor(&dropout, position + i);
        vec_store(scores + i, weight, LANES);
    }
    clear_from(scores, round_up(visible, LANES), w->columns);
    float total = vec_total(totals);
    if (total == 0)
        total = 1; /* a query that sees nothing */
    float *moments = (float *)w->a->moments + 2 * query_index(w, row);
    moments[0] = largest;
    moments[1] = logf(total);
    return total;
}

static void attend(const workspace *w) {
    int64_t width = w->a->value_width;
    float totals[ATTENTION_BLOCK];
    compute_scores(w);
    for (int64_t row = 0; row < w->count; row++)
        totals[row] = exponentiate_row(w, row);
    mix_over_keys(w, w->outputs, w->scores, w->values);
    for (int64_t row = 0; row < w->count; row++) {
        float *out = panel_row(of_block(w, &w->a->out), row);
        float scale = 1 / totals[row];
        for (int64_t i = 0; i < width; i += LANES)
            vec_store(out + i, vec_load(panel_row(w->outputs, row) + i, LANES) * scale, width - i);
    }
}

static float dot(const float *x, const float *y, int64_t count) {
    vec total = {0};
    for (int64_t i = 0; i < count; i += LANES)
        total = vec_fma(vec_load(x + i, count - i), vec_load(y + i, count - i), total);
    return vec_total(total);
}

/* Turns a row of scores into the weights that forward used, and those weights' gradients into
 * the scores'. */
static void differentiate_row(const workspace *w, int64_t row) {
    const dropout_mask dropout = w->a->dropout;
    float *scores = panel_row(w->scores, row);
    float *grads = panel_row(w->score_grads, row);
    int64_t visible = visible_keys(w, row);
    int64_t position = attention_position(w->a, query_index(w, row));
    float largest = ((const float *)w->a->moments)[2 * query_index(w, row)];
    float log_total = ((const float *)w->a->moments)[2 * query_index(w, row) + 1];
    float expected =
        dot(panel_row(w->outputs, row), panel_row(of_block(w, &w->a->out), row), w->a->value_width);
    for (int64_t i = 0; i < visible; i += LANES) {
        vec weight =
            vec_first(vec_exp(vec_load(scores + i, LANES) - largest - log_total), visible - i, 0);
        vec kept = dropout.threshold > 0 ? vec_dropout_factor(&dropout, position + i) : vec_of(1);
        vec grad = weight * vec_fma(vec_load(grads + i, LANES), kept, vec_of(-expected));
        vec_store(scores + i, weight * kept, LANES);
        vec_store(grads + i, vec_first(grad, visible - i, 0), LANES);
    }
    clear_from(scores, round_up(visible, LANES), w->columns);
    clear_from(grads, round_up(visible, LANES), w->columns);
}

static void attend_backward(const workspace *w) {
    const attention_arguments *a = w->a;
    compute_scores(w);
    panel_copy(w->outputs, of_block(w, &a->grad), w->count, a->value_width);
    multiply_by_keys(w, w->score_grads, w->outputs, w->values_transposed, a->value_width);
    for (int64_t row = 0; row < w->count; row++)
        differentiate_row(w, row);
    add_over_queries(w, w->value_grads, w->scores, w->outputs);
    add_over_queries(w, w->key_grads, w->score_grads, w->queries);
    mix_over_keys(w, w->query_grads, w->score_grads, w->keys);
    for (int64_t row = 0; row < w->count; row++) {
        float *out = panel_row(of_block(w, &a->query_grad), row);
        for (int64_t i = 0; i < a->width; i += LANES)
            vec_store(out + i,
                      vec_load(panel_row(w->query_grads, row) + i, LANES) * (float)a->scale,
                      a->width - i);
    }
}

/* Visits the queries of every head that shares the key head. */
static void for_each_block(workspace *w, void (*visit)(const workspace *)) {
    const attention_arguments *a = w->a;
    int64_t group = a->head_count / a->key_head_count;
    for (w->head = w->key_head * group; w->head < (w->key_head + 1) * group; w->head++) {
        for (w->first = 0; w->first < a->query_count; w->first += ATTENTION_BLOCK) {
            w->count = min_i64(ATTENTION_BLOCK, a->query_count - w->first);
            w->rows = round_up(w->count, TILE_ROWS);
            w->visible = visible_keys(w, w->count - 1);
            w->columns = round_up(round_up(w->visible, TILE_ROWS), TILE_COLUMNS);
            visit(w);
        }
    }
}

static void choose_key_head(workspace *w, int64_t item) {
    w->batch = item / w->a->key_head_count;
    w->key_head = item % w->a->key_head_count;
    panel_transpose(w->keys_transposed, of_key_head(w, &w->a->keys), w->a->key_count, w->a->width);
}

void KERNEL(attention)(const void *arguments, piece part) {
    const attention_arguments *a = arguments;
    workspace w = lay_out(a, part.scratch, false);
    for (int64_t item = part.begin; item < part.end; item++) {
        choose_key_head(&w, item);
        panel_copy(w.values, of_key_head(&w, &a->values), a->key_count, a->value_width);
        for_each_block(&w, attend);
    }
}

void KERNEL(attention_backward)(const void *arguments, piece part) {
    const attention_arguments *a = arguments;
    workspace w = lay_out(a, part.scratch, true);
    for (int64_t item = part.begin; item < part.end; item++) {
        choose_key_head(&w, item);
        panel_copy(w.keys, of_key_head(&w, &a->keys), a->key_count, a->width);
        panel_transpose(w.values_transposed, of_key_head(&w, &a->values), a->key_count,
                        a->value_width);
        panel_clear(w.key_grads, w.padded_keys);
        panel_clear(w.value_grads, w.padded_keys);
        for_each_block(&w, attend_backward);
        panel_copy(of_key_head(&w, &a->key_grad), w.key_grads, a->key_count, a->width);
        panel_copy(of_key_head(&w, &a->value_grad), w.value_grads, a->key_count, a->value_width);
    }
}
