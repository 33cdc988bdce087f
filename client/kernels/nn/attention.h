/* Fused scaled dot-product attention, in the manner of FlashAttention: the scores are never stored,
 * and backward computes them again. It has causal and additive masks, packed documents, dropout and
 * grouped queries. */
#pragma once

#include "common/macros.h"
#include "kernels/math/random.h"

/* An array [batch, heads, rows, columns] whose rows are dense. Strides count elements. */
typedef struct head_array {
    void *data;
    int64_t batch_stride;
    int64_t head_stride;
    int64_t row_stride;
} head_array;

static inline int64_t head_array_offset(const head_array *self, int64_t batch, int64_t head,
                                        int64_t row) {
    return batch * self->batch_stride + head * self->head_stride + row * self->row_stride;
}

typedef struct attention_arguments {
    head_array queries; /* [batch, heads, queries, head_dim] */
    head_array keys;    /* [batch, KV heads, keys, head_dim] */
    head_array values;  /* [batch, KV heads, keys, value_dim] */
    head_array mask;    /* [batch, heads, queries, keys], added to the scores; data may be NULL */

    /* Forward writes these two, and backward reads them. */
    head_array out;   /* [batch, heads, queries, value_dim] */
    head_array stats; /* [batch, heads, queries, 2]: the largest score m; log(sum(e^(s - m))) */

    /* Backward reads the gradient of `out`, and writes those of the inputs. */
    head_array grad;
    head_array query_grad;
    head_array key_grad;
    head_array value_grad;

    int64_t batch;
    int64_t head_count;
    int64_t kv_head_count; /* it divides head_count */
    int64_t query_count;
    int64_t key_count;
    int64_t head_dim;
    int64_t value_dim;
    double scale;
    bool causal;
    int64_t query_offset; /* under `causal`, query i sees the keys up to i + query_offset */
    /* NULL, or [queries] for as many keys: a document starts at each 0, and sees no other. */
    const int64_t *positions;

    /* Dropout goes by position in the whole [batch, heads, queries, keys], of which these heads may
     * be a shard, and these queries and keys a document. */
    dropout_mask dropout;
    int64_t all_head_count; /* of the whole */
    int64_t all_query_count;
    int64_t all_key_count;
    int64_t first_head; /* the first of these in the whole's flattened [batch, heads] */
    int64_t first_row;  /* the first of these queries, and of these keys, in the whole */
} attention_arguments;

/* Forward and backward, in float32 or float64. They fail only for lack of scratch memory. */
bool kernel_attention(hp_ctx *c, hp_dtype dtype, const attention_arguments *a);
bool kernel_attention_backward(hp_ctx *c, hp_dtype dtype, const attention_arguments *a);

/* ---- For the families' kernels ---- */

/* Dropout's position for the first key of a query. */
static inline int64_t attention_position(const attention_arguments *a, int64_t batch, int64_t head,
                                         int64_t query) {
    int64_t whole_head = a->first_head + batch * a->all_head_count + head;
    return (whole_head * a->all_query_count + a->first_row + query) * a->all_key_count +
           a->first_row;
}

/* How many keys a query sees. */
static inline int64_t attention_visible_keys(const attention_arguments *a, int64_t query) {
    return a->causal ? min_i64(query + a->query_offset + 1, a->key_count) : a->key_count;
}

/* The most queries and keys that a vector kernel takes at a time. It pads rows to a multiple of at
 * most the first. */
enum { ATTENTION_QUERY_BLOCK = 32, ATTENTION_KEY_BLOCK = 96 };

/* A thread's scratch, enough for either direction in any family: two copies of the keys and of the
 * values, and a few rows for each query of a block. */
static inline int64_t attention_scratch_elements(const attention_arguments *a) {
    int64_t dims = round_up(a->head_dim, ATTENTION_QUERY_BLOCK) +
                   round_up(a->value_dim, ATTENTION_QUERY_BLOCK);
    return 2 * a->key_count * dims +
           (a->key_count + ATTENTION_KEY_BLOCK + 3 * dims) * ATTENTION_QUERY_BLOCK;
}
