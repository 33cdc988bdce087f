/* Shorthand for tests of recomputed and swapped blocks. */
#pragma once

#include "support/support.h"

/* Begins an hp_function. Its body sees `payload`, `in` and `out`, and ends with DONE. */
#define BLOCK(name)                                                                            \
    static hp_status name(                                                                     \
        __attribute__((unused)) hp_ctx *context, __attribute__((unused)) void *payload,        \
        __attribute__((unused)) const hp_tensor *in, __attribute__((unused)) int64_t in_count, \
        __attribute__((unused)) hp_tensor *out, __attribute__((unused)) int64_t out_count)

#define DONE return hp_check(c)

#define CALLBACK(function, ...) (&(hp_callback){sizeof(hp_callback), function, __VA_ARGS__})
#define POLICY(...) (&(hp_recompute_options){sizeof(hp_recompute_options), __VA_ARGS__})

static inline hp_tensor recomputed_with(hp_function function, void *payload, hp_tensor x,
                                        const hp_recompute_options *options) {
    hp_tensor y;
    hp_recompute(c, CALLBACK(function, payload), &x, 1, &y, 1, options);
    return y;
}

static inline hp_tensor recomputed(hp_function function, void *payload, hp_tensor x) {
    return recomputed_with(function, payload, x, NULL);
}

static inline hp_tensor total(hp_tensor x) {
    return hp_sum(c, x, NULL, 0, false);
}

static inline hp_tensor random_leaf(const int64_t *sizes, int64_t rank) {
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, sizes, rank);
    hp_tensor_set_requires_grad(c, x, true);
    return x;
}

/* Takes the gradient out of `x`. */
static inline hp_tensor take_grad(hp_tensor x) {
    hp_tensor grad = hp_tensor_grad(c, x);
    hp_tensor_set_grad(c, x, NULL);
    return grad;
}

static inline void count_call(void *counter) {
    ++*(int *)counter;
}

static inline hp_retention swap_everything(void *payload, const hp_op_info *op) {
    (void)payload;
    (void)op;
    return HP_RETENTION_SWAP;
}

#define EXPECT_SAME(actual, expected) ck_assert_double_eq(relative_error(actual, expected, 1), 0)
