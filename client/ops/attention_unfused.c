/* Attention written with ordinary ops, for higher derivatives and for masks that learn. */
#include <math.h>

#include "autograd/builtin/builtin.h"
#include "ops/attention.h"
#include "ops/random.h"

/* Gives each query head its group's keys or values. */
static hp_tensor repeat_heads(hp_ctx *c, hp_tensor x, int64_t head_count) {
    shape of = op_spec_of(c, x).shape;
    int64_t group = head_count / max_i64(of.sizes[HEAD], 1);
    hp_tensor repeated = hp_expand(c, hp_unsqueeze(c, x, ROW), HP_INTS(-1, -1, group, -1, -1));
    return hp_flatten(c, repeated, HEAD, ROW);
}

static hp_tensor hide_keys(hp_ctx *c, hp_tensor scores, hp_tensor is_seen) {
    return hp_where(c, is_seen, scores, hp_number(c, -INFINITY));
}

/* A query that sees nothing gets zeros. */
static hp_tensor safe_softmax(hp_ctx *c, hp_tensor scores) {
    hp_tensor zero = hp_integer(c, 0);
    hp_tensor is_blind =
        hp_eq(c, hp_sum(c, hp_ne(c, scores, hp_number(c, -INFINITY)), HP_INTS(-1), true), zero);
    return hp_where(c, is_blind, zero, hp_softmax(c, hp_where(c, is_blind, zero, scores), -1));
}

hp_tensor attention_unfused(hp_ctx *c, const void *attributes, const hp_tensor *inputs) {
    const attention_attributes *a = attributes;
    shape queries = op_spec_of(c, inputs[QUERIES]).shape;
    hp_tensor keys = repeat_heads(c, inputs[KEYS], queries.sizes[HEAD]);
    hp_tensor values = repeat_heads(c, inputs[VALUES], queries.sizes[HEAD]);
    hp_tensor scores = hp_matmul(c, inputs[QUERIES], hp_transpose(c, keys, ROW, COLUMN));
    scores = hp_mul(c, scores, hp_number(c, attention_scale(a, &queries)));
    if (inputs[MASK])
        scores = hp_tensor_dtype(c, inputs[MASK]) == HP_BOOL ? hide_keys(c, scores, inputs[MASK])
                                                             : hp_add(c, scores, inputs[MASK]);
    if (a->causal) {
        hp_tensor rows = hp_unsqueeze(c, hp_arange(c, 0, queries.sizes[ROW]), 1);
        scores =
            hide_keys(c, scores, hp_le(c, hp_arange(c, 0, hp_tensor_size(c, keys, ROW)), rows));
    }
    hp_tensor weights = random_apply_mask(c, safe_softmax(c, scores), &a->dropout);
    return hp_matmul(c, weights, values);
}
