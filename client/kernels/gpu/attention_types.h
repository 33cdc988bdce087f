/* What the launchers of attention tell its kernels. */
#pragma once

#ifndef HP_GPU
#include <stdint.h>
#endif

/* A block of threads owns so many queries or keys, and meets as many others at a time. */
enum { ATTENTION_TILE = 64, ATTENTION_THREADS = 128 };

/* The strides of an array [batch, heads, rows, columns], in elements. */
typedef struct head_strides {
    int64_t batch;
    int64_t head;
    int64_t row;
} head_strides;

/* A tile of a packed document. */
typedef struct document_tile {
    int32_t start; /* of the document */
    int32_t length;
    int32_t first; /* of the tile's rows, from the start */
} document_tile;

/* The attention_arguments of kernels/nn/attention.h, without their addresses. */
typedef struct attention_problem {
    head_strides queries;
    head_strides keys;
    head_strides values;
    head_strides mask;
    head_strides out;
    head_strides stats;
    head_strides grad;
    head_strides query_grad;
    head_strides key_grad;
    head_strides value_grad;

    int64_t all_head_count;
    int64_t all_query_count;
    int64_t all_key_count;
    int64_t first_head;
    uint64_t dropout_key;
    uint32_t dropout_threshold;
    float dropout_scale;

    int32_t batch;
    int32_t head_count;
    int32_t kv_head_count;
    int32_t query_count;
    int32_t key_count;
    int32_t head_dim;
    int32_t value_dim;

    /* Query i sees the keys from i + band_low up to i + band_high, but none before first_key. */
    int32_t band_low;
    int32_t band_high;
    int32_t first_key;

    float scale;
    float softcap;
    float query_factor; /* the scale, or under a cap the scale over the cap */
    int32_t is_capped;
    int32_t has_mask;
    int32_t has_documents;
    int32_t is_aligned; /* every row of vectors begins and ends at a multiple of 16 bytes */
} attention_problem;
