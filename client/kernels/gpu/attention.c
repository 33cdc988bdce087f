/* Launches attention on a GPU. Each packed document is cut into tiles from its own start, so no
 * score between two documents is computed. */
#include "kernels/nn/attention.h"

#include <stdlib.h>

#include "device/launch.h"
#include "kernels/gpu/attention_types.h"
#include "kernels/gpu/row_sum_types.h"

_Static_assert((int)ATTENTION_TILE == (int)ATTENTION_BLOCK, "a tile is a block of the softmax");

/* The keys are split among blocks for at most so many queries in each of so many heads. More heads
 * fill a large GPU by themselves, and more queries would leave too much to merge. */
enum { SPLIT_MAX_QUERIES = 16, SPLIT_MAX_HEADS = 256, SPLIT_MIN_TILES = 3 };

enum { STATS_PER_QUERY = 2, VECTOR_FLOATS = 4 };

#define FORWARD_SOURCE "kernels/gpu/attention.cl"
#define BACKWARD_SOURCE "kernels/gpu/attention_backward.cl"

static const gpu_kernel FORWARD = {.source = FORWARD_SOURCE, .name = "attention"};
static const gpu_kernel MERGE = {.source = FORWARD_SOURCE, .name = "attention_merge"};
static const gpu_kernel EXPECTED = {.source = BACKWARD_SOURCE, .name = "attention_expected"};
static const gpu_kernel QUERY_GRADS = {.source = BACKWARD_SOURCE, .name = "attention_query_grads"};
static const gpu_kernel KEY_GRADS = {.source = BACKWARD_SOURCE, .name = "attention_key_grads"};

/* ---- Describing the problem ---- */

static head_strides strides_of(const head_array *array) {
    return (head_strides){
        .batch = array->batch_stride, .head = array->head_stride, .row = array->row_stride};
}

static bool has_aligned_rows(const attention_arguments *a) {
    const head_array *arrays[] = {&a->queries, &a->keys,       &a->values,   &a->out,
                                  &a->grad,    &a->query_grad, &a->key_grad, &a->value_grad};
    int64_t floats = a->head_dim | a->value_dim;
    uintptr_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        floats |= arrays[i]->batch_stride | arrays[i]->head_stride | arrays[i]->row_stride;
        bytes |= (uintptr_t)arrays[i]->data;
    }
    return floats % VECTOR_FLOATS == 0 && bytes % (VECTOR_FLOATS * sizeof(float)) == 0;
}

/* A diagonal beyond a corner of the scores is as good as one at it, which an int holds. */
static int32_t clamp_diagonal(const attention_arguments *a, int64_t diagonal) {
    return (int32_t)min_i64(max_i64(diagonal, -a->query_count), a->key_count);
}

static attention_problem describe(const attention_arguments *a, interval keys) {
    return (attention_problem){
        .queries = strides_of(&a->queries),
        .keys = strides_of(&a->keys),
        .values = strides_of(&a->values),
        .mask = strides_of(&a->mask),
        .out = strides_of(&a->out),
        .stats = strides_of(&a->stats),
        .grad = strides_of(&a->grad),
        .query_grad = strides_of(&a->query_grad),
        .key_grad = strides_of(&a->key_grad),
        .value_grad = strides_of(&a->value_grad),
        .all_head_count = a->all_head_count,
        .all_query_count = a->all_query_count,
        .all_key_count = a->all_key_count,
        .first_head = a->first_head,
        .dropout_key = a->dropout.key,
        .dropout_threshold = a->dropout.threshold,
        .dropout_scale = (float)a->dropout.scale,
        .batch = (int32_t)a->batch,
        .head_count = (int32_t)a->head_count,
        .kv_head_count = (int32_t)a->kv_head_count,
        .query_count = (int32_t)a->query_count,
        .key_count = (int32_t)keys.end,
        .head_dim = (int32_t)a->head_dim,
        .value_dim = (int32_t)a->value_dim,
        .band_low = clamp_diagonal(a, attention_band(a).low),
        .band_high = clamp_diagonal(a, attention_band(a).high),
        .first_key = (int32_t)min_i64(keys.begin, keys.end),
        .scale = (float)a->scale,
        .softcap = (float)a->softcap,
        .query_factor = attention_query_factor(a),
        .is_capped = a->softcap != 0,
        .has_mask = a->mask.data != NULL,
        .has_documents = a->positions != NULL,
        .is_aligned = has_aligned_rows(a),
    };
}

/* ---- Cutting the sequence into tiles ---- */

typedef struct sequence_tiles {
    int64_t of_queries;
    int64_t of_keys;
    document_tile *documents; /* on the GPU; NULL without positions */
} sequence_tiles;

/* Counts the tiles of all documents, and lists them unless `tiles` is NULL. */
static int64_t list_document_tiles(const attention_arguments *a, document_tile *tiles) {
    int64_t count = 0;
    for (int64_t start = 0, length; start < a->query_count; start += length) {
        length = attention_document_length(a, start);
        for (int64_t first = 0; first < length; first += ATTENTION_TILE, count++)
            if (tiles)
                tiles[count] = (document_tile){
                    .start = (int32_t)start, .length = (int32_t)length, .first = (int32_t)first};
    }
    return count;
}

/* The tiles of all documents go by their place in their own, which under a causal mask is the order
 * of their work. So no long tile is left to run alone at the end. */
static int compare_tiles(const void *left, const void *right) {
    const document_tile *a = left;
    const document_tile *b = right;
    return a->first != b->first ? a->first - b->first : a->start - b->start;
}

/* The caller frees `documents`. */
static sequence_tiles cut_into_tiles(hp_ctx *c, const attention_arguments *a) {
    if (!a->positions)
        return (sequence_tiles){.of_queries = divide_up(a->query_count, ATTENTION_TILE),
                                .of_keys = divide_up(a->key_count, ATTENTION_TILE)};
    int64_t count = list_document_tiles(a, NULL);
    size_t bytes = (size_t)count * sizeof(document_tile);
    document_tile *on_host = memory_allocate(c, bytes);
    document_tile *on_gpu = gpu_scratch(c, bytes);
    if (on_host && on_gpu) {
        list_document_tiles(a, on_host);
        qsort(on_host, (size_t)count, sizeof *on_host, compare_tiles);
        gpu_upload(c, gpu_current(c), on_gpu, on_host, bytes);
    }
    memory_free(c, on_host);
    return (sequence_tiles){.of_queries = count, .of_keys = count, .documents = on_gpu};
}

/* ---- Forward ---- */

static void launch_forward(hp_ctx *c, const attention_arguments *a, interval keys,
                           int64_t key_splits) {
    attention_problem problem = describe(a, keys);
    sequence_tiles tiles = cut_into_tiles(c, a);
    gpu_launch(c, &FORWARD, gpu_grid_of(tiles.of_queries * a->batch * a->head_count, key_splits, 1),
               ATTENTION_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->queries.data), gpu_buffer(a->keys.data),
                             gpu_buffer(a->values.data), gpu_buffer(a->mask.data),
                             gpu_buffer(tiles.documents), gpu_buffer(a->out.data),
                             gpu_buffer(a->stats.data), GPU_STRUCT_OF(problem),
                             gpu_i32(key_splits > 1)));
    gpu_scratch_free(c, tiles.documents);
}

static bool pays_to_split_keys(const attention_arguments *a, int64_t key_tiles) {
    return !a->positions && a->value_dim > 0 && a->query_count <= SPLIT_MAX_QUERIES &&
           a->batch * a->head_count <= SPLIT_MAX_HEADS && key_tiles >= SPLIT_MIN_TILES &&
           key_tiles <= GPU_MAX_GRID_YZ;
}

/* A row-major array [key_tiles * batch, heads, queries, columns] in scratch memory. */
static head_array allocate_partials(hp_ctx *c, const attention_arguments *a, int64_t key_tiles,
                                    int64_t columns) {
    head_array partials = {.batch_stride = a->head_count * a->query_count * columns,
                           .head_stride = a->query_count * columns,
                           .row_stride = columns};
    partials.data =
        gpu_scratch(c, (size_t)(key_tiles * a->batch * partials.batch_stride) * sizeof(float));
    return partials;
}

/* For few queries after a long cache, each tile of keys gets a block, as in Flash-Decoding. */
static void launch_by_keys(hp_ctx *c, const attention_arguments *a, interval keys,
                           int64_t key_tiles) {
    attention_arguments split = *a;
    split.out = allocate_partials(c, a, key_tiles, a->value_dim);
    split.stats = allocate_partials(c, a, key_tiles, STATS_PER_QUERY);
    launch_forward(c, &split, keys, key_tiles);
    attention_problem problem = describe(a, keys);
    gpu_launch(c, &MERGE, gpu_grid_of(a->batch * a->head_count * a->query_count, 1, 1),
               ATTENTION_THREADS,
               GPU_ARGUMENTS(gpu_buffer(split.out.data), gpu_buffer(split.stats.data),
                             gpu_buffer(a->out.data), gpu_buffer(a->stats.data),
                             GPU_STRUCT_OF(problem), gpu_i32((int32_t)key_tiles)));
    gpu_scratch_free(c, split.out.data);
    gpu_scratch_free(c, split.stats.data);
}

bool gpu_attention(hp_ctx *c, const attention_arguments *a, interval keys) {
    int64_t key_tiles = interval_length(attention_key_blocks(keys));
    if (pays_to_split_keys(a, key_tiles))
        launch_by_keys(c, a, keys, key_tiles);
    else
        launch_forward(c, a, keys, 1);
    return ctx_ok(c);
}

/* ---- Backward ---- */

/* What the kernels declare as BACKWARD_PARAMETERS. */
#define BACKWARD_INPUTS(a, expected, documents)                                              \
    gpu_buffer((a)->queries.data), gpu_buffer((a)->keys.data), gpu_buffer((a)->values.data), \
        gpu_buffer((a)->mask.data), gpu_buffer((a)->stats.data), gpu_buffer((a)->grad.data), \
        gpu_buffer(expected), gpu_buffer(documents)

static void launch_backward(hp_ctx *c, const attention_arguments *a) {
    attention_problem problem = describe(a, interval_up_to(a->key_count));
    sequence_tiles tiles = cut_into_tiles(c, a);
    int64_t rows = a->batch * a->head_count * a->query_count;
    float *expected = gpu_scratch(c, (size_t)rows * sizeof *expected);
    gpu_launch(c, &EXPECTED, gpu_grid_for(rows, ROWS_PER_BLOCK), ROW_THREADS,
               GPU_ARGUMENTS(gpu_buffer(a->grad.data), gpu_buffer(a->out.data),
                             gpu_buffer(expected), GPU_STRUCT_OF(problem)));
    gpu_launch(c, &KEY_GRADS, gpu_grid_of(tiles.of_keys * a->batch * a->kv_head_count, 1, 1),
               ATTENTION_THREADS,
               GPU_ARGUMENTS(BACKWARD_INPUTS(a, expected, tiles.documents),
                             gpu_buffer(a->key_grad.data), gpu_buffer(a->value_grad.data),
                             GPU_STRUCT_OF(problem)));
    gpu_launch(c, &QUERY_GRADS, gpu_grid_of(tiles.of_queries * a->batch * a->head_count, 1, 1),
               ATTENTION_THREADS,
               GPU_ARGUMENTS(BACKWARD_INPUTS(a, expected, tiles.documents),
                             gpu_buffer(a->query_grad.data), GPU_STRUCT_OF(problem)));
    gpu_scratch_free(c, expected);
    gpu_scratch_free(c, tiles.documents);
}

bool gpu_attention_backward(hp_ctx *c, const attention_arguments *a) {
    attention_arguments own = *a;
    if (a->head_count == 0) { /* a block of keys always reads one head, which must then be empty */
        own.query_count = 0;
        own.positions = NULL;
    }
    launch_backward(c, &own);
    return ctx_ok(c);
}
