/* What the two directions of attention share: where a tile of scores lies, which of them count, and
 * their cap, mask and dropout. */
#pragma once

#include "kernels/gpu/attention_tiles.cl"
#include "kernels/vector/probability.h"
#include "kernels/vector/threefry.h"

/* The tile of scores at hand. A packed document is a sequence of its own, and its queries and keys
 * count from its start. */
typedef struct score_tile {
    const attention_problem *p;
    bool has_key_rows; /* the block owns keys, and its tiles have a column for each query */
    int batch;
    int head;
    int kv_head;
    int start; /* of the sequence */
    int query_count;
    int key_count;
    int first_query;
    int first_key;
} score_tile;

/* The heads count fastest in the grid. Under a causal mask the first keys and the last queries have
 * the most work, so their tiles begin first. */
DEVICE score_tile tile_of_block(const attention_problem *p, const GLOBAL document_tile *documents,
                                bool has_key_rows) {
    int heads = has_key_rows ? p->kv_head_count : p->head_count;
    int group = p->head_count / p->kv_head_count;
    int head = block_x() % heads;
    int number = (has_key_rows ? block_x() : grid_x() - 1 - block_x()) / (p->batch * heads);
    int first = p->has_documents ? documents[number].first : number * TILE;
    score_tile s;
    s.p = p;
    s.has_key_rows = has_key_rows;
    s.batch = block_x() / heads % p->batch;
    s.head = has_key_rows ? head * group : head;
    s.kv_head = has_key_rows ? head : head / group;
    s.start = p->has_documents ? documents[number].start : 0;
    s.query_count = p->has_documents ? documents[number].length : p->query_count;
    s.key_count = p->has_documents ? documents[number].length : p->key_count;
    s.first_query = has_key_rows ? 0 : first;
    s.first_key = has_key_rows ? first : 0;
    return s;
}

/* ---- The tile's part of an array ---- */

DEVICE int64_t offset_of_row(head_strides strides, int batch, int head, int row) {
    return batch * strides.batch + head * strides.head + row * strides.row;
}

DEVICE matrix_view rows_of_queries(const score_tile *s, GLOBAL float *array, head_strides strides,
                                   int columns) {
    matrix_view m;
    m.data = array + offset_of_row(strides, s->batch, s->head, s->start + s->first_query);
    m.stride = strides.row;
    m.rows = s->query_count - s->first_query;
    m.columns = columns;
    m.is_aligned = s->p->is_aligned;
    return m;
}

DEVICE matrix_view rows_of_keys(const score_tile *s, GLOBAL float *array, head_strides strides,
                                int columns) {
    matrix_view m;
    m.data = array + offset_of_row(strides, s->batch, s->kv_head, s->start + s->first_key);
    m.stride = strides.row;
    m.rows = s->key_count - s->first_key;
    m.columns = columns;
    m.is_aligned = s->p->is_aligned;
    return m;
}

/* ---- Which queries see which keys ---- */

/* The keys from `begin` up to `end`, or the queries. It is empty unless begin < end. */
typedef struct token_range {
    int begin;
    int end;
} token_range;

/* The keys that any of the tile's queries sees. */
DEVICE token_range keys_in_sight(const score_tile *s) {
    int last_query = min(s->first_query + TILE, s->query_count) - 1;
    token_range keys;
    keys.begin = max(s->first_query + s->p->band_low, s->p->first_key);
    keys.end = min(last_query + s->p->band_high, s->key_count);
    return keys;
}

/* The queries that see any of the tile's keys. */
DEVICE token_range queries_in_sight(const score_tile *s) {
    token_range queries;
    queries.begin = max(s->first_key + 1 - s->p->band_high, 0);
    queries.end = min(s->first_key + TILE - s->p->band_low, s->query_count);
    return queries;
}

/* `columns` are those that are in sight of the tile's rows. */
DEVICE tile_band band_of_tile(const score_tile *s, token_range columns) {
    int low = s->p->band_low + s->first_query - s->first_key;
    int high = s->p->band_high + s->first_query - s->first_key;
    int first = s->has_key_rows ? s->first_query : s->first_key;
    tile_band band;
    band.low = s->has_key_rows ? 1 - high : low;
    band.high = s->has_key_rows ? 1 - low : high;
    band.begin = max(columns.begin - first, 0);
    band.end = min(columns.end - first, (int)TILE);
    return band;
}

/* ---- A thread's scores ---- */

/* The query and the key of an element of a fragment, counted in the tile. */
DEVICE int query_at(const score_tile *s, int r, int c) {
    return s->has_key_rows ? pair_at(c) : row_at(r);
}

DEVICE int key_at(const score_tile *s, int r, int c) {
    return s->has_key_rows ? row_at(r) : pair_at(c);
}

DEVICE void multiply_queries_and_keys(LOCAL shared_tiles *tiles, fragment *products,
                                      const score_tile *s, GLOBAL float *queries,
                                      GLOBAL float *keys) {
    const attention_problem *p = s->p;
    matrix_view q = rows_of_queries(s, queries, p->queries, p->head_dim);
    matrix_view k = rows_of_keys(s, keys, p->keys, p->head_dim);
    if (s->has_key_rows)
        multiply_pairs(tiles, products, k, 1, q, p->query_factor);
    else
        multiply_pairs(tiles, products, q, p->query_factor, k, 1);
}

/* Caps the product of a query and a key, and adds the mask. *slope is that of the cap, or 1. */
DEVICE float score_of(const score_tile *s, GLOBAL float *mask, int r, int c, float product,
                      float *slope) {
    const attention_problem *p = s->p;
    float score = product;
    *slope = 1;
    if (p->is_capped) {
        float tangent = vec_tanh(product);
        score = tangent * p->softcap;
        *slope = fmaf(-tangent, tangent, 1);
    }
    int query = s->first_query + not_hoisted(query_at(s, r, c));
    int key = s->first_key + not_hoisted(key_at(s, r, c));
    if (p->has_mask && query < s->query_count && key < s->key_count)
        score += mask[offset_of_row(p->mask, s->batch, s->head, s->start + query) + s->start + key];
    return score;
}

/* What dropout multiplies a weight by. */
DEVICE float dropout_factor(const score_tile *s, int r, int c) {
    const attention_problem *p = s->p;
    int64_t head = p->first_head + s->batch * p->all_head_count + s->head;
    int query = s->start + s->first_query + not_hoisted(query_at(s, r, c));
    int key = s->start + s->first_key + not_hoisted(key_at(s, r, c));
    int64_t position = (head * p->all_query_count + query) * p->all_key_count + key;
    return vec_dropout_keep(p->dropout_key, p->dropout_threshold, p->dropout_scale, position, 0);
}
