/* The key-value (KV) cache for generation. It keeps each attention's keys and values, and appends
 * the new ones with ordinary ops, so that it works under every parallel plan. */
#include "hp/kv_cache.h"

#include "hp/ops.h"
#include "nn/module.h"
#include "runtime/sized.h"

enum { POSITIONS = 2 }; /* the dimension of positions in [batch, heads, length, head size] */

struct hp_kv_cache {
    object base;
    tensor **seen; /* owned: each attention's keys, and then its values */
    size_t count;
    size_t capacity;
    size_t next; /* the next of `seen` to extend, during a call */
    int64_t length;
};

static void clear(hp_ctx *c, hp_kv_cache *self) {
    while (self->count > 0)
        object_release(c, self->seen[--self->count]);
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

hp_tensor hp_kv_cache_call(hp_ctx *c, hp_kv_cache *self, hp_module *model, hp_tensor tokens) {
    if (!ctx_require(c, self, "the cache"))
        return POISON;
    ctx_mode outer = c->mode;
    c->mode.kv_cache = self;
    c->mode.grad_enabled = false;
    self->next = 0;
    hp_tensor result = hp_call(c, model, NULL, tokens);
    c->mode = outer;
    if (self->next == 0 || self->next != self->count)
        ctx_set_error(c, HP_ERROR_STATE,
                      "a model with a cache has to call hp_kv_cache_attention, as often each time");
    self->length += hp_tensor_size(c, tokens, 1);
    if (!ctx_ok(c))
        clear(c, self);
    return ctx_ok(c) ? result : POISON;
}

hp_tensor hp_kv_cache_positions(hp_ctx *c, int64_t length) {
    int64_t first = c ? hp_kv_cache_length(c->mode.kv_cache) : 0;
    return hp_arange(c, first, first + length);
}

static hp_tensor extend(hp_ctx *c, hp_kv_cache *self, hp_tensor added) {
    size_t place = self->next++;
    if (self->length > 0 && place >= self->count)
        return added; /* one attention too many, which is an error at the call's end */
    if (self->length > 0)
        added = hp_cat(c, HP_TENSORS(tensor_new_handle(c, self->seen[place]), added), POSITIONS);
    tensor *all = tensor_of(c, added);
    tensor **seen =
        all ? memory_make_room(c, self->seen, self->count, &self->capacity, sizeof(tensor *))
            : NULL;
    if (!seen)
        return POISON;
    self->seen = seen;
    if (place < self->count)
        object_release(c, seen[place]);
    else
        self->count++;
    seen[place] = object_retain(all);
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
    options.causal = hp_kv_cache_length(self) == 0;
    if (!self)
        return hp_attention(c, queries, keys, values, &options);
    scope opened = scope_open(c);
    keys = extend(c, self, keys);
    values = extend(c, self, values);
    int64_t length = hp_tensor_size(c, queries, POSITIONS);
    if (!options.causal && length > 1)
        options.mask = hp_le(c, hp_arange(c, 0, self->length + length),
                             hp_unsqueeze(c, hp_kv_cache_positions(c, length), -1));
    return scope_close_returning(c, opened, hp_attention(c, queries, keys, values, &options));
}
