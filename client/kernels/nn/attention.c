/* Cuts attention into parts for the thread pool. No cut changes a bit, so it may follow the number
 * of threads. A family's kernel sees each document as a sequence of its own, so no score between
 * two documents is computed, and a document's bits do not depend on its neighbours. */
#include "kernels/nn/attention.h"

#include "common/dtype.h"
#include "device/gpu.h"
#include "kernels/family.h"
#include "runtime/context.h"

enum {
    FEWEST_ROWS = 16,     /* in a part: a vector of queries */
    PARTS_PER_THREAD = 2, /* so that parts of unlike sizes even out */
    BLOCKS_PER_PART = 4,  /* of keys, where few queries follow a long cache */
    DIMS_PER_ELEMENT = 8, /* so many multiply-adds take as long as an element of a simple loop */
};

typedef struct document_part {
    attention_part part; /* its queries and keys count from the document's start */
    int64_t start;
    int64_t length;
} document_part;

typedef struct attention_cut {
    hp_ctx *c;
    hp_dtype dtype;
    const attention_arguments *whole;
    interval keys; /* the others are seen by no query */
    pool_task *kernel;
    document_part *parts;
    size_t count;
    size_t capacity;
    int64_t scores; /* in all parts, as if nothing were masked */
} attention_cut;

/* ---- Running the parts ---- */

static void advance(head_array *array, int64_t elements, hp_dtype dtype) {
    if (array->data)
        array->data = (char *)array->data + elements * (int64_t)dtype_size(dtype);
}

static attention_arguments narrow_to_document(const attention_cut *cut, const document_part *in) {
    attention_arguments a = *cut->whole;
    if (!a.positions)
        return a;
    a.positions = NULL;
    a.first_row = in->start;
    a.query_count = in->length;
    a.key_count = in->length;
    head_array *arrays[] = {&a.queries, &a.keys, &a.values,     &a.mask,     &a.out,
                            &a.stats,   &a.grad, &a.query_grad, &a.key_grad, &a.value_grad};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        advance(arrays[i], a.first_row * arrays[i]->row_stride, cut->dtype);
    advance(&a.mask, a.first_row, cut->dtype);
    return a;
}

static void run_parts(const void *arguments, piece some) {
    const attention_cut *cut = arguments;
    for (int64_t i = some.begin; i < some.end; i++) {
        attention_arguments a = narrow_to_document(cut, &cut->parts[i]);
        attention_part part = cut->parts[i].part;
        part.of = &a;
        cut->kernel(&part, (piece){.end = 1, .scratch = some.scratch});
    }
}

/* Runs the parts that have been added, and forgets them. */
static bool launch(attention_cut *cut) {
    const attention_arguments *a = cut->whole;
    int64_t scores_per_part = cut->scores / max_i64((int64_t)cut->count, 1);
    pool_work work = {
        .task = run_parts,
        .arguments = cut,
        .count = (int64_t)cut->count,
        .grain = pool_grain_for(scores_per_part * (a->head_dim + a->value_dim) / DIMS_PER_ELEMENT),
        .scratch_bytes = (size_t)attention_scratch_elements(a) * sizeof(float),
    };
    bool is_done = ctx_ok(cut->c) && pool_run(cut->c, &work);
    memory_free(cut->c, cut->parts);
    cut->parts = NULL;
    cut->count = 0;
    cut->capacity = 0;
    cut->scores = 0;
    return is_done;
}

/* ---- Cutting by heads, documents and rows ---- */

static void add_part(attention_cut *cut, const document_part *added) {
    document_part *parts =
        memory_make_room(cut->c, cut->parts, cut->count, &cut->capacity, sizeof *parts);
    if (!parts)
        return;
    cut->parts = parts;
    parts[cut->count++] = *added;
    const attention_part *part = &added->part;
    int64_t keys = interval_length(part->keys);
    cut->scores += interval_length(part->heads) *
                   round_up(interval_length(part->queries), FEWEST_ROWS) *
                   (part->job == ATTENTION_MERGE ? keys / ATTENTION_BLOCK : keys);
}

/* Adds a document in parts of so many `rows`: keys for ATTENTION_KEY_GRADS, and otherwise queries.
 * ATTENTION_ALL_GRADS cannot be cut. */
static void add_document(attention_cut *cut, document_part each, int64_t rows) {
    const attention_arguments *a = cut->whole;
    attention_part *part = &each.part;
    interval queries = interval_up_to(each.length);
    interval keys = a->positions ? queries : cut->keys;
    part->queries = queries;
    part->keys = keys;
    if (part->job == ATTENTION_ALL_GRADS) {
        add_part(cut, &each);
    } else if (part->job == ATTENTION_KEY_GRADS) {
        for (int64_t first = 0; first < keys.end; first += rows) {
            part->keys = interval_part(keys, first, rows);
            part->queries =
                band_columns_of_any(band_transposed(attention_band(a)), part->keys, queries);
            add_part(cut, &each);
        }
    } else {
        for (int64_t first = 0; first < queries.end; first += rows) {
            part->queries = interval_part(queries, first, rows);
            add_part(cut, &each);
        }
    }
}

/* The documents count fastest, so that each thread's share has long and short ones alike. Even
 * without queries there is a document, whose keys need gradients. */
static void add_job(attention_cut *cut, attention_job job, int64_t rows) {
    const attention_arguments *a = cut->whole;
    bool sums_heads = job == ATTENTION_ALL_GRADS || job == ATTENTION_KEY_GRADS;
    int64_t units = sums_heads ? a->kv_head_count : a->head_count;
    int64_t heads = sums_heads ? a->head_count / a->kv_head_count : 1;
    for (int64_t unit = 0; unit < a->batch * units && ctx_ok(cut->c); unit++) {
        int64_t head = unit % units * heads;
        document_part each = {.part = {.job = job,
                                       .batch = unit / units,
                                       .kv_head = unit % units * a->kv_head_count / units,
                                       .heads = {.begin = head, .end = head + heads}}};
        do {
            each.length = a->query_count > 0 ? attention_document_length(a, each.start) : 0;
            add_document(cut, each, rows);
            each.start += each.length;
        } while (each.start < a->query_count);
    }
}

/* The rows in a part: a whole block, unless that leaves threads idle. */
static int64_t choose_rows(const hp_ctx *c, const attention_arguments *a) {
    int64_t all_rows = a->batch * a->head_count * a->query_count;
    int64_t rows = ATTENTION_BLOCK;
    while (c->pool.threads > 1 && rows > FEWEST_ROWS &&
           all_rows / rows < PARTS_PER_THREAD * c->pool.threads)
        rows /= 2;
    return rows;
}

/* ---- Few queries after a long cache, as in generation ---- */

/* Takes the heads that share a KV head as the queries of one head, so that the keys are read once
 * for them all. They all see the same keys, to which the cut has to keep. */
static attention_arguments fold_heads(attention_arguments a) {
    int64_t group = a.head_count / a.kv_head_count;
    head_array *arrays[] = {&a.queries, &a.mask, &a.out, &a.stats};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        arrays[i]->row_stride = arrays[i]->head_stride;
        arrays[i]->head_stride *= group;
    }
    a.head_count = a.kv_head_count;
    a.query_count = group;
    a.causal = false;
    return a;
}

static bool pays_to_cut_keys(const attention_cut *cut) {
    const attention_arguments *a = cut->whole;
    int threads = cut->c->pool.threads;
    return cut->dtype == HP_FLOAT32 && !a->positions && a->query_count > 0 &&
           a->query_count <= FEWEST_ROWS && threads > 1 &&
           a->batch * a->head_count < PARTS_PER_THREAD * threads &&
           interval_length(cut->keys) > BLOCKS_PER_PART * ATTENTION_BLOCK;
}

/* Adds each head's keys in parts of so many blocks. `partials` has room for all blocks. */
static void add_key_blocks(attention_cut *cut, attention_job job, int64_t blocks_per_part,
                           float *partials) {
    const attention_arguments *a = cut->whole;
    interval blocks = attention_key_blocks(cut->keys);
    for (int64_t unit = 0; unit < a->batch * a->head_count; unit++) {
        int64_t head = unit % a->head_count;
        for (int64_t block = blocks.begin; block < blocks.end; block += blocks_per_part) {
            attention_part part = {.job = job,
                                   .batch = unit / a->head_count,
                                   .kv_head = head * a->kv_head_count / a->head_count,
                                   .heads = {.begin = head, .end = head + 1},
                                   .queries = interval_up_to(a->query_count),
                                   .keys = interval_part(cut->keys, block * ATTENTION_BLOCK,
                                                         blocks_per_part * ATTENTION_BLOCK),
                                   .partials = partials};
            add_part(cut, &(document_part){.part = part});
            partials += min_i64(blocks_per_part, blocks.end - block) *
                        attention_partial_elements(a, a->query_count);
        }
    }
}

/* Threads share a head's keys, as in Flash-Decoding. */
static bool launch_by_keys(attention_cut *cut) {
    const attention_arguments *a = cut->whole;
    int64_t blocks = interval_length(attention_key_blocks(cut->keys));
    int64_t elements = attention_partial_elements(a, a->query_count) * blocks;
    float *partials =
        memory_allocate(cut->c, (size_t)(a->batch * a->head_count * elements) * sizeof(float));
    if (!partials)
        return false;
    add_key_blocks(cut, ATTENTION_PARTIALS, BLOCKS_PER_PART, partials);
    launch(cut);
    add_key_blocks(cut, ATTENTION_MERGE, blocks, partials);
    bool is_done = launch(cut);
    memory_free(cut->c, partials);
    return is_done;
}

/* ---- The two directions ---- */

bool kernel_attention(hp_ctx *c, hp_dtype dtype, const attention_arguments *a) {
    attention_arguments whole =
        a->query_count == 1 && !a->positions && a->dropout.threshold == 0 ? fold_heads(*a) : *a;
    interval keys = band_columns_of_any(attention_band(a), interval_up_to(a->query_count),
                                        interval_up_to(a->key_count));
    if (gpu_current(c))
        return gpu_attention(c, &whole, keys);
    attention_cut cut = {.c = c,
                         .dtype = dtype,
                         .whole = &whole,
                         .keys = keys,
                         .kernel = kernels_for(c, dtype)->attention};
    if (pays_to_cut_keys(&cut))
        return launch_by_keys(&cut);
    add_job(&cut, ATTENTION_OUTPUTS, choose_rows(c, &whole));
    return launch(&cut);
}

/* Whole KV heads of documents take five products for each score. Queries and keys apart take seven
 * and more copying, which pays only if the longest document would keep the other threads waiting.
 */
static bool pays_to_cut_documents(const hp_ctx *c, const attention_arguments *a) {
    double largest = 0;
    double total = 0;
    for (int64_t start = 0, length; start < a->query_count; start += length) {
        length = attention_document_length(a, start);
        double scores = (double)length * (double)length;
        largest = scores > largest ? scores : largest;
        total += scores * (double)(a->batch * a->kv_head_count);
    }
    return largest * c->pool.threads > 1.5 * total;
}

bool kernel_attention_backward(hp_ctx *c, hp_dtype dtype, const attention_arguments *a) {
    if (gpu_current(c))
        return gpu_attention_backward(c, a);
    attention_cut cut = {.c = c,
                         .dtype = dtype,
                         .whole = a,
                         .keys = interval_up_to(a->key_count),
                         .kernel = kernels_for(c, dtype)->attention_backward};
    if (pays_to_cut_documents(c, a)) {
        add_job(&cut, ATTENTION_KEY_GRADS, choose_rows(c, a));
        add_job(&cut, ATTENTION_QUERY_GRADS, choose_rows(c, a));
    } else {
        add_job(&cut, ATTENTION_ALL_GRADS, 0);
    }
    return launch(&cut);
}
