/* What the two directions of attention share: the scores of a block of queries and a block of keys.
 *
 * Scores have a row for each key and a column for each query. So a lane is a query, and the softmax
 * runs down the keys, never across a vector. Matrices whose names end in _t are transposed in that
 * way. What lies in their padding reaches only the padding of others. */
#pragma once

#include "kernels/nn/attention.h"
#include "kernels/vector/band_gemm.h"

/* The pace of a prefetch_queue. Few queries do little arithmetic for each key that they read. */
enum { USUAL_PACE = 6, FEW_QUERIES_PACE = 24 };

/* The scores at hand, and the scratch that they are computed in. */
typedef struct score_block {
    const attention_arguments *a;
    int64_t batch;
    int64_t kv_head;
    int64_t head;
    interval queries; /* at most ATTENTION_BLOCK of each */
    interval keys;
    float_rows queries_t; /* times the scale */
    float_rows scores;
    float_rows slopes; /* of the soft cap */
    float_rows spare;  /* compute_scores overwrites it */
    prefetch_queue *upcoming;
} score_block;

/* Cuts a matrix from the front of *memory, with its rows padded. */
VEC_INLINE float_rows take_rows(float **memory, int64_t rows, int64_t columns) {
    float_rows taken = {.data = *memory, .stride = round_up(columns, ATTENTION_PADDING)};
    *memory += rows * taken.stride;
    return taken;
}

/* Cuts a matrix with a column for each query of a block. */
VEC_INLINE float_rows take_transposed(float **memory, int64_t rows) {
    return take_rows(memory, round_up(rows, ATTENTION_PADDING), ATTENTION_BLOCK);
}

VEC_INLINE score_block take_score_block(float **memory, const attention_part *part,
                                        prefetch_queue *upcoming) {
    score_block s = {.a = part->of,
                     .batch = part->batch,
                     .kv_head = part->kv_head,
                     .head = part->heads.begin,
                     .upcoming = upcoming};
    s.queries_t = take_transposed(memory, s.a->head_dim);
    s.scores = take_transposed(memory, ATTENTION_BLOCK);
    s.slopes = take_transposed(memory, ATTENTION_BLOCK);
    s.spare = take_transposed(memory, ATTENTION_BLOCK);
    return s;
}

/* The rows of an array that belong to the block's queries, and to its keys. */
VEC_INLINE float_rows rows_of_queries(const score_block *s, const head_array *of) {
    int64_t offset = head_array_offset(of, s->batch, s->head, s->queries.begin);
    return (float_rows){.data = (float *)of->data + offset, .stride = of->row_stride};
}

VEC_INLINE float_rows rows_of_keys(const score_block *s, const head_array *of) {
    int64_t offset = head_array_offset(of, s->batch, s->kv_head, s->keys.begin);
    return (float_rows){.data = (float *)of->data + offset, .stride = of->row_stride};
}

/* Queues those rows, which have `columns`, to be fetched. */
VEC_INLINE void expect_queries(const score_block *s, const head_array *of, int64_t columns) {
    prefetch_add(s->upcoming, (prefetch_array){.row = rows_of_queries(s, of).data,
                                               .stride = of->row_stride,
                                               .rows = interval_length(s->queries),
                                               .columns = columns});
}

VEC_INLINE void expect_keys(const score_block *s, const head_array *of, int64_t columns) {
    prefetch_add(s->upcoming, (prefetch_array){.row = rows_of_keys(s, of).data,
                                               .stride = of->row_stride,
                                               .rows = interval_length(s->keys),
                                               .columns = columns});
}

/* Which of the block's keys each of its queries sees. */
VEC_INLINE band band_of_block(const score_block *s) {
    return band_from(attention_band(s->a), s->queries.begin, s->keys.begin);
}

/* The block's keys that any query sees in the vector that begins at `column`. */
VEC_INLINE interval keys_of_vector(const score_block *s, int64_t column) {
    interval lanes = interval_part(interval_up_to(interval_length(s->queries)), column, LANES);
    return band_columns_of_any(band_of_block(s), lanes, interval_up_to(interval_length(s->keys)));
}

/* Dropout's position for the block's first key and the query in `column`. */
VEC_INLINE int64_t dropout_position(const score_block *s, int64_t column) {
    return attention_position(s->a, s->batch, s->head, s->queries.begin + column) + s->keys.begin;
}

/* `from` [rows, columns] as a product's right matrix. It is copied into `scratch` if its rows need
 * padding to whole vectors, or lie a multiple of 4 KiB apart, where they would evict each other
 * from the caches. */
VEC_INLINE float_rows padded_rows(float_rows scratch, float_rows from, int64_t rows,
                                  int64_t columns) {
    if (columns % LANES == 0 && from.stride % (int64_t)(4 * KIB / sizeof(float)) != 0)
        return from;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store(row_of(scratch, row) + i, vec_load(row_of(from, row) + i, columns - i),
                      LANES);
    return scratch;
}

/* Copies the transpose of `from` [rows, columns] times `factor` into scratch, padded likewise. */
void KERNEL(load_transposed)(float_rows to, float_rows from, int64_t rows, int64_t columns,
                             float factor);

/* The block of queries that is likely to come next, in this head or the next one, with the first
 * block of keys that is new to it. Either may be empty. */
score_block KERNEL(following_block)(const score_block *s);

/* Fills `queries_t` from the block's queries. */
void KERNEL(load_queries)(const score_block *s);

/* out = each key's row of `rows` times each query's column of `columns`, for keys_of_vector. */
void KERNEL(multiply_pairs)(const score_block *s, float_rows out, float_rows rows,
                            float_rows columns, int64_t depth);

/* Each query's row of `out` becomes, or gains, the sum of the `rows` of the keys that it sees, each
 * times its element of `weights`. */
void KERNEL(sum_over_keys)(const score_block *s, float_rows out, float_rows weights,
                           float_rows rows, int64_t columns, bool accumulates);

/* Fills `scores` for keys_of_vector, with the soft cap and the additive mask. Scores outside the
 * band are left as they come. */
void KERNEL(compute_scores)(const score_block *s);
