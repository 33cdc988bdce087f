/* A recomputation repeats no side effect, and never goes astray unnoticed. */
#include "support/blocks.h"

static hp_module *make_root(hp_forward forward) {
    hp_module *root;
    hp_module_create(c, NULL, NULL, forward, NULL, &root);
    return root;
}

static hp_tensor recomputed_module(hp_module *m, hp_tensor x) {
    hp_call_recomputed(c, m, NULL, &x, 1, &x, 1, NULL);
    return x;
}

TEST(running_statistics_are_updated_once) {
    hp_module *root = make_root(NULL);
    hp_batch_norm_create(c, root, "norm", 1, NULL, NULL);
    hp_activation_create(c, root, "after", hp_tanh, NULL);
    hp_backward(
        c, total(recomputed_module(root, hp_reshape(c, leaf_of(NUMBERS(1, 3)), HP_INTS(2, 1)))));
    EXPECT_VALUES(hp_buffer(c, root, "norm.running_mean"), 0.2);
    EXPECT_VALUES(hp_buffer(c, root, "norm.running_var"), 1.1);
}

BLOCK(triple) {
    count_call(payload);
    out[0] = hp_mul(c, in[0], hp_number(c, 3));
    DONE;
}

BLOCK(observe) {
    count_call(payload);
    hp_tensor_item(c, total(in[0]));
    hp_random_normal(c, HP_FLOAT32, NULL, 0);
    DONE;
}

static hp_tensor square(hp_ctx *context, hp_tensor x) {
    return hp_mul(context, x, x);
}

TEST(hooks_inside_a_block_run_once_and_what_they_gave_holds_after_their_removal) {
    int calls[3] = {0};
    int64_t id;
    hp_module *root = make_root(NULL);
    hp_module *first;
    hp_activation_create(c, root, "first", square, &first);
    hp_activation_create(c, root, "second", square, NULL);
    hp_module_add_hook(c, first, HP_BEFORE_FORWARD, CALLBACK(triple, &calls[0]), &id);
    hp_module_add_hook(c, first, HP_AFTER_FORWARD, CALLBACK(observe, &calls[1]), NULL);
    hp_module_add_hook(c, first, HP_AFTER_BACKWARD, CALLBACK(observe, &calls[2]), NULL);
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor y = recomputed_module(root, x);
    hp_module_remove_hook(c, first, id);
    hp_backward(c, y);
    EXPECT_VALUES(hp_tensor_grad(c, x), 4 * 81 * 8);
    ck_assert(calls[0] == 1 && calls[1] == 1 && calls[2] == 1);
}

/* Takes x and a mask. Gives w x, the mask, an integer and 2 x. */
BLOCK(four_outputs) {
    out[0] = hp_mul(c, hp_parameter(c, payload, "w"), in[0]);
    out[1] = in[1];
    out[2] = hp_arange(c, 0, 2);
    out[3] = hp_mul(c, in[0], hp_number(c, 2));
    DONE;
}

static int count_ways(void) {
    return 2;
}

TEST_EACH(a_backward_hook_on_a_module_with_mixed_outputs_fires_once, count_ways) {
    int calls = 0;
    hp_module *m;
    hp_module_create(c, NULL, NULL, NULL,
                     &(hp_module_options){sizeof(hp_module_options), .forward_many = four_outputs},
                     &m);
    hp_module_add_parameter(c, m, "w", NULL, 0, &(hp_init){sizeof(hp_init), .center = 3});
    hp_module_add_hook(c, m, HP_AFTER_BACKWARD, CALLBACK(observe, &calls), NULL);
    hp_tensor in[] = {leaf_of(NUMBERS(1, 2)), vector_of(NUMBERS(1, 0))};
    hp_tensor out[4];
    if (_i == 0) {
        hp_call_recomputed(c, m, NULL, in, 2, out, 4, NULL);
    } else {
        hp_recompute_wrap(c, m, NULL, NULL);
        hp_call_many(c, m, NULL, in, 2, out, 4);
    }
    hp_backward(c, total(hp_mul(c, out[0], out[1])));
    ck_assert_int_eq(calls, 1);
    EXPECT_VALUES(hp_tensor_grad(c, in[0]), 3, 0);
    EXPECT_VALUES(hp_tensor_grad(c, hp_parameter(c, m, "w")), 1);
    ck_assert(!hp_tensor_requires_grad(c, out[1]));
}

static int hook_calls;

/* Counts in a tensor, hooks a weight, runs a backward and fills a scratch tensor. */
BLOCK(busy) {
    const hp_tensor *outside = payload;
    hp_tensor_write(c, outside[0], &(float){hp_ctx_is_replaying(c) ? 9 : 1}, HP_FLOAT32, 1);
    hp_backward(c, hp_mul(c, outside[2], hp_number(c, 5)));
    hp_tensor_add_hook(c, outside[1], CALLBACK(triple, &hook_calls), NULL);
    hp_tensor scratch = hp_tensor_empty(c, NULL, HP_FLOAT32, HP_INTS(1));
    hp_tensor_copy(c, scratch, hp_number(c, 7));
    out[0] = hp_mul(c, hp_mul(c, in[0], outside[1]), scratch);
    DONE;
}

TEST(writes_to_outside_tensors_new_hooks_and_inner_backwards_happen_once) {
    hp_tensor outside[] = {vector_of(NUMBERS(0)), leaf_of(NUMBERS(1)), leaf_of(NUMBERS(1))};
    hp_backward(c, recomputed(busy, outside, vector_of(NUMBERS(2))));
    EXPECT_VALUES(outside[0], 1);
    EXPECT_VALUES(hp_tensor_grad(c, outside[1]), 3 * 2 * 7);
    EXPECT_VALUES(hp_tensor_grad(c, outside[2]), 5);
    ck_assert_int_eq(hook_calls, 1);
}

TEST(the_recomputation_has_the_forwards_precision) {
    hp_module *root = make_root(NULL);
    hp_module *inner;
    hp_module_create(c, root, "inner", NULL, NULL, &inner);
    hp_linear_create(c, inner, "first", 8, 8, NULL, NULL);
    hp_linear_create(c, inner, "second", 8, 8, NULL, NULL);
    hp_module_set_precision(c, root, HP_BFLOAT16);
    hp_tensor x = random_leaf(HP_INTS(4, 8));
    hp_tensor weight = hp_parameter(c, inner, "second.weight");
    hp_backward(c, total(hp_call(c, root, NULL, x)));
    hp_tensor expected = take_grad(weight);
    hp_recompute_wrap(c, root, "inner", NULL);
    hp_backward(c, total(hp_call(c, root, NULL, x)));
    EXPECT_SAME(hp_tensor_grad(c, weight), expected);
    ck_assert_int_eq(hp_tensor_dtype(c, hp_call(c, inner, NULL, x)), HP_FLOAT32);
}

static const struct {
    const char *change;
    const char *message;
} DETOURS[] = {
    {"op", "another path: it ran cos (giving float32 [4]) where the forward ran sin (giving "
           "float32 [4])"},
    {"shape",
     "slice: the recomputation took another path: it ran slice (giving float32 [3]), but with "
     "other shapes"},
    {"place", "slice: the recomputation took another path"},
    {"end", "another path: it ended where the forward ran sin"},
    {"draw", "another path: it ran a random draw where the forward ran sin"},
    {"number", "add: an input is not what it was in the forward"},
    {"tensor", "sub: an input is not what it was in the forward"},
    {"wiring", "tanh: an input is not what it was in the forward"},
    {"custom", "first: an input is not what it was in the forward"},
    {"copy", "recompute: an input is not what it was in the forward"},
};
static const char *change;

static bool changes(const char *what) {
    return hp_ctx_is_replaying(c) && strcmp(change, what) == 0;
}

BLOCK(pass_first) {
    out[0] = in[0];
    DONE;
}

BLOCK(unsteady) {
    const hp_tensor *outside = payload;
    if (changes("end"))
        DONE;
    if (changes("draw"))
        hp_dropout(c, in[0], 0.5);
    hp_tensor x =
        hp_add(c, (changes("op") ? hp_cos : hp_sin)(c, in[0]), hp_number(c, changes("number")));
    hp_tensor shifted = hp_sub(c, x, outside[changes("tensor")]);
    x = hp_tanh(c, changes("wiring") ? x : shifted);
    hp_custom_apply(c,
                    &(hp_custom_op){sizeof(hp_custom_op), .name = "first", .forward = pass_first,
                                    .backward = pass_first},
                    HP_TENSORS(x, outside[changes("custom")]), &x, 1);
    hp_tensor_copy(c, hp_full(c, 0, HP_FLOAT32, HP_INTS(1)), outside[changes("copy")]);
    out[0] =
        hp_exp(c, hp_slice(c, x, 0, changes("place"), 2 + changes("place") + changes("shape"), 1));
    DONE;
}

static int count_detours(void) {
    return COUNT_OF(DETOURS);
}

TEST_EACH(a_recomputation_that_takes_another_path_is_an_error_that_names_the_op, count_detours) {
    change = DETOURS[_i].change;
    hp_tensor outside[] = {vector_of(NUMBERS(1)), vector_of(NUMBERS(2))};
    hp_backward(c, total(recomputed(unsteady, outside, leaf_of(NUMBERS(1, 2, 3, 4)))));
    EXPECT_ERROR(HP_ERROR_STATE, DETOURS[_i].message);
}

BLOCK(shifted_sine) {
    out[0] = hp_sin(c, hp_add(c, in[0], payload));
    DONE;
}

TEST(changing_an_input_or_a_weight_before_the_recomputation_is_an_error) {
    hp_tensor x = leaf_of(NUMBERS(1));
    hp_tensor shift = vector_of(NUMBERS(1));
    hp_tensor y = recomputed(shifted_sine, shift, x);
    hp_tensor_copy(c, shift, hp_number(c, 2));
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "add: an input is not what it was in the forward");
    y = recomputed(shifted_sine, shift, x);
    hp_tensor_copy(c, x, hp_number(c, 2));
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "recompute: its input 0, float32 [1], was changed in place");
}

BLOCK(overwrite_saved) {
    out[0] = hp_exp(c, in[0]);
    hp_tensor_copy(c, out[0], hp_number(c, 0));
    DONE;
}

TEST(changing_a_saved_tensor_inside_the_block_is_the_usual_error) {
    hp_backward(c, recomputed(overwrite_saved, NULL, leaf_of(NUMBERS(1))));
    EXPECT_ERROR(HP_ERROR_STATE, "exp: its output 0, float32 [1], was changed in place");
}

TEST(switching_to_evaluation_or_destroying_the_module_before_the_recomputation_is_an_error) {
    hp_module *root = make_root(NULL);
    hp_dropout_create(c, root, "drop", 0.5, NULL);
    hp_activation_create(c, root, "after", hp_tanh, NULL);
    hp_tensor y = recomputed_module(root, leaf_of(NUMBERS(1)));
    hp_tensor again = recomputed_module(root, leaf_of(NUMBERS(1)));
    hp_module_set_training(root, false);
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "after: recompute: tanh: the recomputation took another path");
    hp_module_destroy(c, root);
    hp_backward(c, again);
    EXPECT_ERROR(HP_ERROR_STATE, "the module was destroyed");
}

static void keep_a_graph_in_the_gradient(void) {
    hp_module *root = make_root(NULL);
    hp_linear_create(c, root, "first", 1, 1, NULL, NULL);
    hp_activation_create(c, root, "after", hp_tanh, NULL);
    hp_recompute_wrap(c, root, NULL, NULL);
    hp_tensor y = hp_call(c, root, NULL, hp_full(c, 1, HP_FLOAT32, HP_INTS(1)));
    hp_backward_many(c, &y, 1,
                     &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true});
    hp_module_destroy(c, root);
}

TEST(a_module_whose_gradients_hold_its_own_recomputation_is_still_freed) {
    ck_assert_int_gt(check_every_allocation(keep_a_graph_in_the_gradient), 50);
}

static hp_tensor two_sines(hp_ctx *context, hp_tensor x) {
    return hp_sin(context, hp_sin(context, x));
}

TEST_EACH(taking_an_inner_wrapper_off_before_the_recomputation_is_an_error, count_ways) {
    hp_module *root = make_root(NULL);
    hp_activation_create(c, root, "a", two_sines, NULL);
    hp_activation_create(c, root, "b", hp_sin, NULL);
    if (_i == 0)
        hp_recompute_wrap(c, root, "a", NULL);
    else
        hp_swap_wrap(c, root, "a");
    hp_tensor y = recomputed_module(root, leaf_of(NUMBERS(0.5)));
    hp_module_unwrap(c, root, "a");
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "a wrapper inside the block may have changed");
}

static hp_module *other_root;

static hp_tensor call_other_root(hp_ctx *context, hp_module *m, hp_tensor x) {
    (void)m;
    hp_tensor other = hp_call(context, other_root, NULL, x);
    return hp_add(context, other, hp_sin(context, x));
}

TEST(a_hooks_result_goes_to_its_own_module_and_not_another_of_the_same_path) {
    int calls = 0;
    hp_activation_create(c, NULL, NULL, square, &other_root);
    hp_module_add_hook(c, other_root, HP_BEFORE_FORWARD, CALLBACK(triple, &calls), NULL);
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_backward(c, recomputed_module(make_root(call_other_root), x));
    EXPECT_VALUES(hp_tensor_grad(c, x), 36 + cos(2));
}

BLOCK(mask_a_matmul) {
    hp_tensor product = hp_matmul(c, in[0], in[0]);
    hp_tensor_copy(c, hp_slice(c, product, 0, 0, 1, 1), hp_number(c, 0));
    ck_assert_str_eq(hp_tensor_attribute(c, in[0], "kind"), "square");
    out[0] = hp_sin(c, product);
    DONE;
}

TEST(a_saved_result_that_the_block_writes_to_is_recomputed_after_all) {
    hp_tensor x = random_leaf(HP_INTS(2, 2));
    hp_tensor_set_attribute(c, x, "kind", "square");
    hp_tensor y;
    mask_a_matmul(c, NULL, &x, 1, &y, 1);
    hp_backward(c, total(y));
    hp_tensor expected = take_grad(x);
    hp_backward(c, total(recomputed_with(mask_a_matmul, NULL, x, POLICY(hp_policy_save_costly))));
    EXPECT_SAME(hp_tensor_grad(c, x), expected);
}
