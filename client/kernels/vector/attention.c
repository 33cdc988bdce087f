/* The forward pass of attention. Each block of keys gives a softmax of its own, and those are
 * merged in order. So a thread may take any queries, or any blocks of keys, with the same bits. */
#include <float.h>

#include "kernels/vector/attention_scores.h"
#include "kernels/vector/probability.h"
#include "kernels/vector/threefry.h"

/* What some keys give each query of a block. */
typedef struct partial_softmax {
    float *largest; /* score, and at least -FLT_MAX */
    float *total;   /* of the weights, which are e^(score - largest) */
    float_rows out; /* the weighted sum of the values */
} partial_softmax;

static partial_softmax take_partial(float **memory, const score_block *s) {
    int64_t count = interval_length(s->queries);
    partial_softmax taken = {.largest = take_rows(memory, 1, count).data};
    taken.total = take_rows(memory, 1, count).data;
    taken.out = take_rows(memory, count, s->a->value_dim);
    return taken;
}

/* ---- One block of keys. The first functions work on a vector of queries. ---- */

static void hide_unseen(const score_block *s, int64_t column, interval keys) {
    band seers = band_from(band_transposed(band_of_block(s)), 0, column);
    interval seen_by_all = band_columns_of_all(
        band_of_block(s), (interval){.begin = column, .end = column + LANES}, keys);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        if (key >= seen_by_all.begin && key < seen_by_all.end) {
            key = seen_by_all.end - 1;
            continue;
        }
        float *scores = row_of(s->scores, key) + column;
        ivec is_seen = (vec_lanes() >= (int32_t)max_i64(key + seers.low, 0)) &
                       (vec_lanes() < (int32_t)min_i64(key + seers.high, LANES));
        vec_store(scores, vec_select(is_seen, vec_load(scores, LANES), vec_of(-INFINITY)), LANES);
    }
}

/* Several maxima are kept, so that one need not wait for another. */
static vec find_largest(const float *scores, interval keys) {
    enum { WAYS = 4 };
    vec largest[WAYS] = {vec_of(-FLT_MAX), vec_of(-FLT_MAX), vec_of(-FLT_MAX), vec_of(-FLT_MAX)};
    int64_t key = keys.begin;
    for (; key + WAYS <= keys.end; key += WAYS) {
#pragma GCC unroll WAYS
        for (int i = 0; i < WAYS; i++)
            largest[i] = vec_max(largest[i], vec_load(scores + (key + i) * ATTENTION_BLOCK, LANES));
    }
    for (; key < keys.end; key++)
        largest[0] = vec_max(largest[0], vec_load(scores + key * ATTENTION_BLOCK, LANES));
    return vec_max(vec_max(largest[0], largest[1]), vec_max(largest[2], largest[3])) + 0;
}

/* Turns scores into weights, and returns their totals. */
static vec exponentiate(float *scores, interval keys, vec largest) {
    vec total = {0};
    for (int64_t key = keys.begin; key < keys.end; key++) {
        vec weight = vec_probability(vec_load(scores + key * ATTENTION_BLOCK, LANES) - largest);
        vec_store(scores + key * ATTENTION_BLOCK, weight, LANES);
        total += weight;
    }
    return total;
}

static void drop_weights(const score_block *s, int64_t column, interval keys) {
    const dropout_mask dropout = s->a->dropout;
    int64_t position = dropout_position(s, column);
    int64_t stride = s->a->all_key_count;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        float *weights = s->scores.data + key * ATTENTION_BLOCK + column;
        vec kept = vec_dropout_factor(&dropout, position + key, stride);
        vec_store(weights, vec_load(weights, LANES) * kept, LANES);
    }
}

/* `values` is scratch for the block's values. */
static void attend_to_block(const score_block *s, float_rows values, partial_softmax result) {
    const attention_arguments *a = s->a;
    KERNEL(compute_scores)(s);
    for (int64_t column = 0; column < interval_length(s->queries); column += LANES) {
        interval keys = keys_of_vector(s, column);
        hide_unseen(s, column, keys);
        vec largest = find_largest(s->scores.data + column, keys);
        vec_store(result.largest + column, largest, LANES);
        vec_store(result.total + column, exponentiate(s->scores.data + column, keys, largest),
                  LANES);
        if (a->dropout.threshold > 0)
            drop_weights(s, column, keys);
    }
    values =
        padded_rows(values, rows_of_keys(s, &a->values), interval_length(s->keys), a->value_dim);
    KERNEL(sum_over_keys)(s, result.out, s->scores, values, round_up(a->value_dim, LANES), false);
}

/* ---- All blocks ---- */

static void merge(const score_block *s, partial_softmax all, partial_softmax block) {
    int64_t count = interval_length(s->queries);
    int64_t dim = s->a->value_dim;
    float old_factors[ATTENTION_BLOCK];
    float new_factors[ATTENTION_BLOCK];
    for (int64_t i = 0; i < count; i += LANES) {
        vec before = vec_load(all.largest + i, LANES);
        vec added = vec_load(block.largest + i, LANES);
        vec largest = vec_max(before, added);
        vec old_factor = vec_probability(before - largest);
        vec new_factor = vec_probability(added - largest);
        vec total = vec_load(all.total + i, LANES) * old_factor;
        vec_store(all.total + i, vec_fma(vec_load(block.total + i, LANES), new_factor, total),
                  LANES);
        vec_store(all.largest + i, largest, LANES);
        vec_store(old_factors + i, old_factor, LANES);
        vec_store(new_factors + i, new_factor, LANES);
    }
    for (int64_t row = 0; row < count; row++) {
        float *out = row_of(all.out, row);
        const float *added = row_of(block.out, row);
        vec old_factor = vec_of(old_factors[row]);
        vec new_factor = vec_of(new_factors[row]);
        for (int64_t i = 0; i < dim; i += LANES)
            vec_store(out + i,
                      vec_fma(vec_load(added + i, LANES), new_factor,
                              vec_load(out + i, LANES) * old_factor),
                      LANES);
    }
}

/* Divides by the totals, and stores the outputs and their statistics. Adding zero removes the sign
 * of a zero, which depends on whether a block was merged in which the query sees nothing. */
static void finish(const score_block *s, partial_softmax all) {
    int64_t dim = s->a->value_dim;
    float_rows out = rows_of_queries(s, &s->a->out);
    float_rows stats = rows_of_queries(s, &s->a->stats);
    for (int64_t row = 0; row < interval_length(s->queries); row++) {
        float reciprocal = all.total[row] == 0 ? 0 : 1 / all.total[row];
        row_of(stats, row)[0] = all.largest[row];
        row_of(stats, row)[1] = reciprocal;
        for (int64_t i = 0; i < dim; i += LANES) {
            vec sum = vec_load(row_of(all.out, row) + i, LANES);
            vec_store(row_of(out, row) + i, vec_fma(sum, vec_of(reciprocal), vec_of(0)), dim - i);
        }
    }
}

static void expect_following(const score_block *s) {
    const attention_arguments *a = s->a;
    score_block next = KERNEL(following_block)(s);
    expect_queries(&next, &a->out, a->value_dim);
    expect_keys(&next, &a->values, a->value_dim);
    expect_keys(&next, &a->keys, a->head_dim);
    expect_queries(&next, &a->queries, a->head_dim);
}

/* Once nothing else is left to fetch, queues the next block of keys. */
static void expect_next_keys(const score_block *s, interval among) {
    if (s->upcoming->count > 0)
        return;
    score_block next = *s;
    next.keys = interval_part(among, s->keys.end, ATTENTION_BLOCK);
    expect_keys(&next, &s->a->values, s->a->value_dim);
    expect_keys(&next, &s->a->keys, s->a->head_dim);
}

void KERNEL(attention)(const void *arguments, piece whole) {
    const attention_part *part = arguments;
    float *memory = whole.scratch;
    bool are_few = interval_length(part->queries) <= ATTENTION_PADDING;
    prefetch_queue upcoming = {.pace = are_few ? FEW_QUERIES_PACE : USUAL_PACE};
    score_block s = take_score_block(&memory, part, &upcoming);
    s.queries = part->queries;
    float_rows values = take_rows(&memory, ATTENTION_BLOCK, s.a->value_dim);
    partial_softmax all = take_partial(&memory, &s);
    partial_softmax next = take_partial(&memory, &s);
    float *partials = part->partials;
    if (part->job != ATTENTION_MERGE)
        KERNEL(load_queries)(&s);

    expect_following(&s);
    interval keys = band_columns_of_any(attention_band(s.a), s.queries, part->keys);
    interval blocks = attention_key_blocks(keys);
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        s.keys = interval_part(keys, block * ATTENTION_BLOCK, ATTENTION_BLOCK);
        expect_next_keys(&s, keys);
        bool is_first = block == blocks.begin;
        partial_softmax own = partials ? take_partial(&partials, &s) : is_first ? all : next;
        if (part->job != ATTENTION_MERGE)
            attend_to_block(&s, values, own);
        if (is_first)
            all = own;
        else if (part->job != ATTENTION_PARTIALS)
            merge(&s, all, own);
    }
    if (part->job != ATTENTION_PARTIALS)
        finish(&s, all);
}
