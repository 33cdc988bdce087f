/* Finds the prefixes that packed documents share, and moves tensors between all tokens and the
 * distinct ones. It uses ordinary ops for that, so it works under every parallel plan. */
#include "nn/packing.h"

#include <stdlib.h>

#include "hp/ops.h"

/* Sharing pays for its copies, in time and in memory, if it spares one token in so many. */
enum { TOKENS_PER_SPARED = 16 };

enum { HEADS = 1, TOKENS = 2 }; /* dimensions of [batch, heads, tokens, head_dim] */

typedef struct packed_document {
    const int64_t *tokens;
    const int64_t *positions;
    int64_t start; /* among all tokens */
    int64_t length;
} packed_document;

static void finalize(hp_ctx *c, void *object_pointer) {
    packing *self = object_pointer;
    object_release(c, self->positions);
    object_release(c, self->distinct);
    object_release(c, self->sources);
}

static int64_t common_prefix(const packed_document *a, const packed_document *b) {
    int64_t count = 0;
    while (count < min_i64(a->length, b->length) && a->tokens[count] == b->tokens[count] &&
           a->positions[count] == b->positions[count])
        count++;
    return count;
}

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

/* A total order, in which no document shares more with another than with a neighbour. */
static int lexicographic(const void *left, const void *right) {
    const packed_document *a = left;
    const packed_document *b = right;
    int64_t at = common_prefix(a, b);
    if (at == min_i64(a->length, b->length))
        return a->length != b->length ? compare(a->length, b->length) : compare(a->start, b->start);
    return a->tokens[at] != b->tokens[at] ? compare(a->tokens[at], b->tokens[at])
                                          : compare(a->positions[at], b->positions[at]);
}

/* The arrays of a search for shared prefixes, each with room for all tokens. */
typedef struct prefix_search {
    int64_t length;
    int64_t *tokens;
    int64_t *positions;
    int64_t *distinct;
    int64_t *sources;
    packed_document *documents;
} prefix_search;

/* Fills `documents`, sorted, and returns their count. */
static int64_t list_documents(const prefix_search *self) {
    int64_t count = 0;
    for (int64_t i = 0; i < self->length; i++) {
        if (i == 0 || self->positions[i] == 0)
            self->documents[count++] = (packed_document){
                .tokens = self->tokens + i, .positions = self->positions + i, .start = i};
        self->documents[count - 1].length++;
    }
    qsort(self->documents, (size_t)count, sizeof *self->documents, lexicographic);
    return count;
}

/* Fills `distinct` and `sources`, and returns how many tokens are distinct. */
static int64_t find_distinct(const prefix_search *self) {
    int64_t documents = list_documents(self);
    int64_t count = 0;
    for (int64_t number = 0; number < documents; number++) {
        const packed_document *each = &self->documents[number];
        int64_t shared = number > 0 ? common_prefix(each - 1, each) : 0;
        for (int64_t i = 0; i < shared; i++)
            self->sources[each->start + i] = self->sources[each[-1].start + i];
        for (int64_t i = each->start + shared; i < each->start + each->length; i++) {
            self->sources[i] = count;
            self->distinct[count++] = i;
        }
    }
    return count;
}

static tensor *keep_indices(hp_ctx *c, const int64_t *values, int64_t count) {
    return object_retain(tensor_of(c, hp_tensor_from(c, values, HP_INT64, HP_INTS(count))));
}

static void share_prefixes(hp_ctx *c, packing *self, hp_tensor tokens, hp_tensor positions) {
    int64_t length = hp_tensor_count(c, positions);
    int64_t *arrays = memory_array(c, (size_t)length, 4 * sizeof *arrays);
    packed_document *documents = memory_array(c, (size_t)length, sizeof *documents);
    if (arrays && documents) {
        prefix_search search = {.length = length,
                                .tokens = arrays,
                                .positions = arrays + length,
                                .distinct = arrays + 2 * length,
                                .sources = arrays + 3 * length,
                                .documents = documents};
        hp_tensor_read(c, tokens, search.tokens, HP_INT64, length);
        hp_tensor_read(c, positions, search.positions, HP_INT64, length);
        int64_t count = ctx_ok(c) ? find_distinct(&search) : length;
        if (length - count > length / TOKENS_PER_SPARED) {
            const device *outer = tensor_follow(c, self->positions);
            self->distinct = keep_indices(c, search.distinct, count);
            self->sources = keep_indices(c, search.sources, length);
            c->mode.default_device = outer;
        }
    }
    memory_free(c, arrays);
    memory_free(c, documents);
}

packing *packing_create(hp_ctx *c, hp_tensor tokens, hp_tensor positions, bool may_share) {
    const tensor *ids = tensor_of(c, tokens);
    packing *self = ids ? object_create(c, sizeof *self, finalize) : NULL;
    if (self && positions)
        self->positions = object_retain(tensor_of(c, positions));
    if (self && self->positions && may_share && ids->shape.sizes[0] == 1 && !tensor_is_meta(ids) &&
        !tensor_is_meta(self->positions))
        share_prefixes(c, self, tokens, positions);
    if (ctx_ok(c))
        return self;
    object_release(c, self);
    return NULL;
}

static hp_tensor pick(hp_ctx *c, hp_tensor x, int64_t dimension, tensor *indices) {
    return indices ? hp_index_select(c, x, dimension, tensor_new_handle(c, indices)) : x;
}

hp_tensor packing_to_distinct(hp_ctx *c, const packing *self, hp_tensor x, int64_t dimension) {
    return pick(c, x, dimension, self->distinct);
}

hp_tensor packing_to_all(hp_ctx *c, const packing *self, hp_tensor x, int64_t dimension) {
    return pick(c, x, dimension, self->sources);
}

/* Picks tokens of an operand of attention, whose heads lie together in memory for each token. */
static hp_tensor pick_heads(hp_ctx *c, hp_tensor x, tensor *indices) {
    if (!indices)
        return x;
    return hp_transpose(c, pick(c, hp_transpose(c, x, HEADS, TOKENS), HEADS, indices), HEADS,
                        TOKENS);
}

hp_tensor packing_attend(hp_ctx *c, const packing *self, hp_tensor queries, hp_tensor keys,
                         hp_tensor values, hp_attention_options options) {
    scope opened = scope_open(c);
    options.positions = tensor_new_handle(c, self->positions);
    queries = pick_heads(c, queries, self->sources);
    keys = pick_heads(c, keys, self->sources);
    values = pick_heads(c, values, self->sources);
    hp_tensor all = hp_attention(c, queries, keys, values, &options);
    return scope_close_returning(c, opened, pick_heads(c, all, self->distinct));
}
