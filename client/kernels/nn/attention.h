/* Fused scaled dot-product attention, in the manner of FlashAttention: the scores are never stored,
 * and backward computes them again. It has causal and additive masks, a sliding window, packed
 * documents, a soft cap, dropout and grouped queries. */
#pragma once

#include "kernels/math/band.h"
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
    head_array stats; /* [batch, heads, queries, 2]: the largest score m; 1 / sum(e^(s - m)) */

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
    double softcap; /* unless it is 0, a scaled score s becomes softcap * tanh(s / softcap) */
    bool causal;
    int64_t query_offset; /* under `causal`, query i sees the keys up to i + query_offset */
    int64_t window;       /* and of those only the last so many, unless it is 0 */
    /* NULL, or [queries] for as many keys: a document starts at each 0, and sees no other. They are
     * in host memory on any device. */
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

/* Forward and backward, in float32 or float64. On the CPU they fail only for lack of memory. */
bool kernel_attention(hp_ctx *c, hp_dtype dtype, const attention_arguments *a);
bool kernel_attention_backward(hp_ctx *c, hp_dtype dtype, const attention_arguments *a);

/* ---- For a GPU, in float32 ---- */

/* The most heads, queries, keys or columns that a GPU takes, as its kernels count them in ints. */
enum { ATTENTION_GPU_MAX_SIZE = 1 << 28 };

/* No query sees any but these `keys`. */
bool gpu_attention(hp_ctx *c, const attention_arguments *a, interval keys);
bool gpu_attention_backward(hp_ctx *c, const attention_arguments *a);

/* ---- For the kernels of every device ---- */

/* The most queries and keys that a float32 kernel takes at a time, and what it pads rows to. For
 * the keys in forward, the first is part of the arithmetic. */
enum { ATTENTION_BLOCK = 64, ATTENTION_PADDING = 16 };

typedef enum attention_job {
    ATTENTION_OUTPUTS,
    ATTENTION_PARTIALS, /* in float32: only what each block of the keys gives, into `partials` */
    ATTENTION_MERGE,    /* and the outputs from those */
    ATTENTION_ALL_GRADS,
    ATTENTION_QUERY_GRADS,
    ATTENTION_KEY_GRADS, /* of the keys and the values */
} attention_job;

/* What one call of a family's kernel does: a job on some heads, queries and keys of one sequence.
 * It includes all that adds to the results that it writes. */
typedef struct attention_part {
    const attention_arguments *of; /* without positions */
    attention_job job;
    int64_t batch;
    int64_t kv_head;
    interval heads;   /* some of those that share it; in forward one */
    interval queries; /* in forward at most ATTENTION_BLOCK */
    interval keys;
    float *partials; /* attention_partial_elements for each of attention_key_blocks; or NULL */
} attention_part;

/* Dropout's position for the first key of a query. */
static inline int64_t attention_position(const attention_arguments *a, int64_t batch, int64_t head,
                                         int64_t query) {
    int64_t whole_head = a->first_head + batch * a->all_head_count + head;
    return (whole_head * a->all_query_count + a->first_row + query) * a->all_key_count +
           a->first_row;
}

/* What a query is multiplied by before it meets the keys. */
static inline float attention_query_factor(const attention_arguments *a) {
    return (float)(a->softcap != 0 ? a->scale / a->softcap : a->scale);
}

/* The length of the document that begins at query `start`. */
static inline int64_t attention_document_length(const attention_arguments *a, int64_t start) {
    int64_t end = a->positions ? start + 1 : a->query_count;
    while (end < a->query_count && a->positions[end] != 0)
        end++;
    return end - start;
}

/* Which keys each query sees. */
static inline band attention_band(const attention_arguments *a) {
    band seen = band_of_all();
    if (a->causal)
        seen.high = a->query_offset + 1;
    if (a->causal && a->window > 0)
        seen.low = seen.high - a->window;
    return seen;
}

/* The numbers of the blocks that hold these keys. No keys are taken as one block. */
static inline interval attention_key_blocks(interval keys) {
    int64_t first = keys.begin / ATTENTION_BLOCK;
    return (interval){.begin = first,
                      .end = max_i64(divide_up(keys.end, ATTENTION_BLOCK), first + 1)};
}

/* The size of what one block of keys gives so many queries. */
static inline int64_t attention_partial_elements(const attention_arguments *a, int64_t queries) {
    return 2 * round_up(queries, ATTENTION_PADDING) +
           queries * round_up(a->value_dim, ATTENTION_PADDING);
}

/* A thread's scratch, enough for either direction: three blocks each of scores, of rows of head_dim
 * and of rows of value_dim, and the queries' statistics. */
static inline int64_t attention_scratch_elements(const attention_arguments *a) {
    int64_t dims =
        round_up(a->head_dim, ATTENTION_PADDING) + round_up(a->value_dim, ATTENTION_PADDING);
    return (3 * (ATTENTION_BLOCK + dims) + 4) * ATTENTION_BLOCK;
}
