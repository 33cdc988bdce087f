/* The key-value (KV) cache for generation. It keeps each attention's keys and values with room to
 * spare, and writes the new ones in place with ordinary ops, so that it works under every parallel
 * plan. */
#include "nn/kv_cache.h"

#include <inttypes.h>

#include "autograd/op/op.h"
#include "hp/ops.h"
#include "nn/module.h"
#include "nn/packing.h"
#include "runtime/sized.h"

enum { POSITIONS = 2 }; /* the dimension of positions in [batch, heads, length, head size] */

enum { LEAST_ROOM = 16, REPLAYED_AT_ONCE = 256 };

struct hp_kv_cache {
    object base;
    tensor **seen; /* owned: each attention's keys, then its values; `length` are in use */
    size_t count;
    size_t capacity;
    size_t next;     /* the next of `seen` to extend, during a call */
    bool wants_last; /* the call gives the outputs of its last token alone */
    int64_t length;

    /* For a model that calls kv_cache_mark_long: */
    int64_t limit;       /* 0 for any other model */
    int64_t full_length; /* of the sequences for which `seen` was computed, or is being computed */
    tensor *tokens;      /* owned: [batch, at least `length`] */
};

static void clear(hp_ctx *c, hp_kv_cache *self) {
    while (self->count > 0)
        object_release(c, self->seen[--self->count]);
    object_release(c, self->tokens);
    self->tokens = NULL;
    self->length = 0;
}

static void finalize(hp_ctx *c, void *self) {
    clear(c, self);
    memory_free(c, ((hp_kv_cache *)self)->seen);
}

hp_status hp_kv_cache_create(hp_ctx *c, hp_kv_cache **out) {
    if (out)
        *out = NULL;
    if (ctx_require(c, out, "hp_kv_cache_create: out"))
        *out = object_own(c, object_create(c, sizeof **out, finalize));
    return hp_check(c);
}

void hp_kv_cache_destroy(hp_ctx *c, hp_kv_cache *cache) {
    object_disown(c, cache);
}

int64_t hp_kv_cache_length(const hp_kv_cache *cache) {
    return cache ? cache->length : 0;
}

hp_status hp_kv_cache_crop(hp_ctx *c, hp_kv_cache *cache, int64_t length) {
    if (!ctx_require(c, cache, "the cache"))
        return hp_check(c);
    if (length < 0)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "a cache cannot be cropped to %" PRId64 " tokens",
                      length);
    else if (length == 0)
        clear(c, cache);
    else
        cache->length = min_i64(cache->length, length);
    return hp_check(c);
}

static hp_tensor feed(hp_ctx *c, hp_kv_cache *self, hp_module *model, hp_tensor tokens,
                      bool wants_last) {
    ctx_mode outer = c->mode;
    c->mode.kv_cache = self;
    c->mode.packing = NULL;
    c->mode.grad_enabled = false;
    self->next = 0;
    self->wants_last = wants_last;
    hp_tensor result = hp_call(c, model, NULL, tokens);
    c->mode = outer;
    if (self->next == 0 || self->next != self->count)
        ctx_set_error(c, HP_ERROR_STATE,
                      "a model with a cache has to call hp_kv_cache_attention, as often each time");
    self->length += hp_tensor_size(c, tokens, 1);
    return result;
}

/* Computes the keys and values of the tokens so far again, in parts that bound the activations. */
static void replay(hp_ctx *c, hp_kv_cache *self, hp_module *model) {
    int64_t end = self->length;
    for (self->length = 0; self->length < end && ctx_ok(c);) {
        scope opened = scope_open(c);
        int64_t stop = min_i64(self->length + REPLAYED_AT_ONCE, end);
        hp_tensor part = hp_slice(c, tensor_new_handle(c, self->tokens), 1, self->length, stop, 1);
        feed(c, self, model, part, true);
        scope_close(c, opened);
    }
}

/* Keeps a copy of `tokens`, after the first `earlier` of those that the cache has. */
static void keep_tokens(hp_ctx *c, hp_kv_cache *self, int64_t earlier, hp_tensor tokens) {
    scope opened = scope_open(c);
    hp_tensor before = self->tokens ? tensor_new_handle(c, self->tokens) : tokens;
    hp_tensor all = hp_cat(c, HP_TENSORS(hp_slice(c, before, 1, 0, earlier, 1), tokens), 1);
    object_release(c, self->tokens);
    self->tokens = object_retain(tensor_of(c, all));
    scope_close(c, opened);
}

static hp_tensor call(hp_ctx *c, hp_kv_cache *self, hp_module *model, hp_tensor tokens,
                      bool wants_last) {
    if (!ctx_require(c, self, "the cache"))
        return POISON;
    int64_t earlier = self->length;
    bool was_long = self->full_length > self->limit;
    self->full_length =
        earlier + (hp_tensor_rank(c, tokens) == 2 ? hp_tensor_size(c, tokens, 1) : 0);
    if (self->tokens && was_long != (self->full_length > self->limit))
        replay(c, self, model);
    hp_tensor result = feed(c, self, model, tokens, wants_last);
    if (self->limit > 0)
        keep_tokens(c, self, earlier, tokens);
    if (!ctx_ok(c))
        clear(c, self);
    return ctx_ok(c) ? result : POISON;
}

hp_tensor hp_kv_cache_call(hp_ctx *c, hp_kv_cache *cache, hp_module *model, hp_tensor tokens) {
    return call(c, cache, model, tokens, false);
}

static hp_tensor last_token(hp_ctx *c, hp_tensor x) {
    return hp_slice(c, x, 1, -1, INT64_MAX, 1);
}

hp_tensor hp_kv_cache_call_last(hp_ctx *c, hp_kv_cache *cache, hp_module *model, hp_tensor tokens) {
    return last_token(c, call(c, cache, model, tokens, true));
}

hp_tensor kv_cache_keep_wanted(hp_ctx *c, hp_tensor x) {
    return c->mode.kv_cache && c->mode.kv_cache->wants_last ? last_token(c, x) : x;
}

hp_tensor hp_kv_cache_positions(hp_ctx *c, int64_t length) {
    const packing *packed = c ? c->mode.packing : NULL;
    if (packed && packed->positions)
        return packing_to_distinct(c, packed, tensor_new_handle(c, packed->positions), 0);
    int64_t first = c ? hp_kv_cache_length(c->mode.kv_cache) : 0;
    return hp_arange(c, first, first + length);
}

/* Without a cache, it counts each document's tokens past the limit. Ops do that, so it is the same
 * on meta. */
hp_tensor kv_cache_mark_long(hp_ctx *c, int64_t length, int64_t limit) {
    hp_kv_cache *self = c->mode.packing ? NULL : c->mode.kv_cache;
    if (self) {
        self->limit = limit;
        return hp_full(c, self->full_length > limit, HP_BOOL, HP_INTS(length));
    }
    scope opened = scope_open(c);
    hp_tensor positions = hp_kv_cache_positions(c, length);
    hp_tensor documents = hp_cumsum(c, hp_eq(c, positions, hp_integer(c, 0)), 0);
    int64_t most_inputs = limit - (c->mode.packing && c->mode.packing->omits_last_tokens);
    hp_tensor is_past = hp_cast(c, hp_ge(c, positions, hp_integer(c, most_inputs)), HP_FLOAT32);
    hp_tensor counts =
        hp_scatter_add(c, hp_full(c, 0, HP_FLOAT32, HP_INTS(length + 1)), 0, documents, is_past);
    hp_tensor is_long = hp_cast(c, hp_index_select(c, counts, 0, documents), HP_BOOL);
    return scope_close_returning(c, opened, is_long);
}

/* Keeps `all` at `place`, with room for half as many again. So a token is moved to a larger tensor
 * about twice, however long the text becomes. */
static void store(hp_ctx *c, hp_kv_cache *self, size_t place, hp_tensor all) {
    int64_t room = max_i64(hp_tensor_size(c, all, POSITIONS) / 2, LEAST_ROOM);
    tensor *larger = tensor_of(c, hp_pad(c, all, HP_INTS(0, 0, 0, room), 0));
    tensor **seen =
        larger ? memory_make_room(c, self->seen, self->count, &self->capacity, sizeof(tensor *))
               : NULL;
    if (!seen)
        return;
    self->seen = seen;
    if (place < self->count)
        object_release(c, seen[place]);
    else
        self->count++;
    seen[place] = object_retain(larger);
}

/* Whether `added` can be written after what a tensor of the cache holds. */
static bool fits(hp_ctx *c, const hp_kv_cache *self, const tensor *seen, hp_tensor added) {
    spec wanted = op_spec_of(c, added);
    int64_t end = self->length + wanted.shape.sizes[POSITIONS];
    wanted.shape.sizes[POSITIONS] = seen->shape.sizes[POSITIONS];
    return wanted.dtype == seen->dtype && shape_equal(&wanted.shape, &seen->shape) &&
           end <= seen->shape.sizes[POSITIONS];
}

/* Appends keys or values, and gives all that there are. */
static hp_tensor extend(hp_ctx *c, hp_kv_cache *self, hp_tensor added) {
    size_t place = self->next++;
    if (self->length > 0 && place >= self->count)
        return added; /* one attention too many, which is an error at the call's end */
    if (self->length > 0) {
        hp_tensor seen = tensor_new_handle(c, self->seen[place]);
        int64_t end = self->length + hp_tensor_size(c, added, POSITIONS);
        if (fits(c, self, self->seen[place], added)) {
            hp_tensor_copy(c, hp_slice(c, seen, POSITIONS, self->length, end, 1), added);
            return hp_slice(c, seen, POSITIONS, 0, end, 1);
        }
        hp_tensor earlier = hp_slice(c, seen, POSITIONS, 0, self->length, 1);
        added = hp_cat(c, HP_TENSORS(earlier, added), POSITIONS);
    }
    store(c, self, place, added);
    return added;
}

hp_tensor hp_kv_cache_attention(hp_ctx *c, hp_tensor queries, hp_tensor keys, hp_tensor values,
                                const hp_attention_options *given) {
    hp_attention_options options;
    if (!SIZED_READ(c, &options, given, "hp_attention_options"))
        return POISON;
    options.size = sizeof options;
    if (options.mask)
        ctx_set_error(c, HP_ERROR_ARGUMENT, "attention with a cache takes no mask");
    hp_kv_cache *self = c->mode.kv_cache;
    options.causal = true;
    options.query_offset = hp_kv_cache_length(self);
    if (c->mode.packing)
        return packing_attend(c, c->mode.packing, queries, keys, values, options);
    if (!self)
        return hp_attention(c, queries, keys, values, &options);
    scope opened = scope_open(c);
    keys = extend(c, self, keys);
    values = extend(c, self, values);
    return scope_close_returning(c, opened, hp_attention(c, queries, keys, values, &options));
}
