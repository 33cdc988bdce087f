/* Activation checkpointing: the gradients of recomputed functions, and what they keep. */
#include "support/blocks.h"

BLOCK(convolve) {
    hp_window_options same = {sizeof same, .same_padding = true};
    out[0] = hp_conv2d(c, in[0], payload, NULL, &same);
    DONE;
}

TEST(a_recomputed_convolution_with_same_padding_has_the_right_input_gradient) {
    hp_tensor x = hp_full(c, 2, HP_FLOAT32, HP_INTS(2, 2, 2, 2));
    hp_tensor weight = hp_full(c, 1, HP_FLOAT32, HP_INTS(2, 2, 2, 2));
    hp_tensor_set_requires_grad(c, x, true);
    hp_tensor_set_requires_grad(c, weight, true);
    hp_backward(c, total(hp_relu(c, recomputed(convolve, weight, x))));
    EXPECT_VALUES(hp_tensor_grad(c, x), 2, 4, 4, 8, 2, 4, 4, 8, 2, 4, 4, 8, 2, 4, 4, 8);
}

/* The mask reaches backward only through the recomputation. */
BLOCK(drop_half) {
    out[0] = hp_mul(c, in[0], hp_dropout(c, hp_full(c, 1, HP_FLOAT32, HP_INTS(64)), 0.5));
    DONE;
}

BLOCK(drop_half_directly) {
    out[0] = hp_dropout(c, in[0], 0.5);
    DONE;
}

static hp_tensor ones_to_vary(void) {
    hp_tensor x = hp_full(c, 1, HP_FLOAT32, HP_INTS(64));
    hp_tensor_set_requires_grad(c, x, true);
    return x;
}

static double next_draw(void) {
    return hp_tensor_item(c, hp_random_normal(c, HP_FLOAT32, NULL, 0));
}

TEST(the_recomputation_has_the_forwards_dropout_and_leaves_the_next_draw_alone) {
    static const hp_function BLOCKS[] = {drop_half, drop_half_directly};
    hp_dropout(c, ones_to_vary(), 0.5);
    double expected = next_draw();
    for (size_t i = 0; i < COUNT_OF(BLOCKS); i++) {
        hp_ctx_set_seed(c, 0);
        hp_tensor x = ones_to_vary();
        hp_tensor y = recomputed(BLOCKS[i], NULL, x);
        hp_backward(c, total(y));
        EXPECT_SAME(hp_tensor_grad(c, x), y);
        ck_assert_double_gt(relative_error(y, x, 1), 0);
        ck_assert_double_eq(next_draw(), expected);
    }
}

TEST(without_saved_random_numbers_the_recomputation_draws_anew) {
    hp_tensor x = ones_to_vary();
    hp_dropout(c, x, 0.5);
    hp_tensor second_mask = hp_dropout(c, x, 0.5);
    hp_ctx_set_seed(c, 0);
    hp_backward(c, total(recomputed_with(drop_half, NULL, x, POLICY(.fresh_random = true))));
    EXPECT_SAME(hp_tensor_grad(c, x), second_mask);
}

BLOCK(reseed_and_fail_in_recomputation) {
    hp_ctx_set_seed(c, 77);
    hp_tensor noise = hp_random_normal(c, HP_FLOAT32, NULL, 0);
    hp_ctx_set_grad_enabled(c, true);
    if (hp_ctx_is_replaying(c))
        return hp_fail(c, HP_ERROR_USER, "not again");
    out[0] = hp_mul(c, in[0], noise);
    DONE;
}

TEST(a_recomputation_that_fails_leaves_the_random_numbers_and_modes_as_they_were) {
    hp_tensor loss = recomputed(reseed_and_fail_in_recomputation, NULL, leaf_of(NUMBERS(1)));
    hp_ctx_set_seed(c, 5);
    next_draw();
    double expected = next_draw();
    hp_ctx_set_seed(c, 5);
    next_draw();
    hp_ctx_set_grad_enabled(c, false);
    hp_backward(c, loss);
    EXPECT_ERROR(HP_ERROR_USER, "recompute: not again");
    ck_assert(!hp_ctx_is_replaying(c));
    ck_assert(!hp_ctx_set_grad_enabled(c, true));
    ck_assert_double_eq(next_draw(), expected);
}

BLOCK(times_payload) {
    out[0] = hp_mul(c, payload, in[0]);
    DONE;
}

TEST(a_weight_gets_its_gradient_when_no_input_needs_one) {
    hp_tensor w = leaf_of(NUMBERS(3, 4));
    hp_backward(c, total(recomputed(times_payload, w, vector_of(NUMBERS(1, 2)))));
    EXPECT_VALUES(hp_tensor_grad(c, w), 1, 2);
}

BLOCK(embed_and_weigh) {
    const hp_tensor *weights = payload;
    out[0] = hp_mul(c, hp_embedding(c, in[0], weights[0]), weights[1]);
    DONE;
}

TEST(a_weight_behind_token_ids_and_a_frozen_embedding_gets_its_gradient) {
    hp_tensor weights[] = {hp_reshape(c, vector_of(NUMBERS(5, 6, 1, 2)), HP_INTS(2, 2)),
                           leaf_of(NUMBERS(3, 4))};
    hp_backward(c, total(recomputed(embed_and_weigh, weights, hp_arange(c, 1, 2))));
    EXPECT_VALUES(hp_tensor_grad(c, weights[1]), 1, 2);
}

TEST(a_result_reached_through_the_payload_passes_its_gradient_on) {
    hp_tensor w = leaf_of(NUMBERS(3));
    hp_backward(c, recomputed(times_payload, hp_mul(c, w, w), vector_of(NUMBERS(5))));
    EXPECT_VALUES(hp_tensor_grad(c, w), 30);
}

BLOCK(outer_block) {
    const hp_tensor *weights = payload;
    out[0] =
        hp_mul(c, weights[2], recomputed(times_payload, weights[1], hp_mul(c, weights[0], in[0])));
    DONE;
}

static int count_two(void) {
    return 2;
}

TEST_EACH(nested_blocks_give_every_gradient_and_two_calls_twice_that, count_two) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor weights[] = {leaf_of(NUMBERS(3)), leaf_of(NUMBERS(5)), leaf_of(NUMBERS(7))};
    hp_tensor f = recomputed(outer_block, weights, x);
    hp_backward(c, _i == 0 ? f : hp_add(c, f, recomputed(outer_block, weights, x)));
    EXPECT_VALUES(hp_tensor_grad(c, weights[0]), 70 * (_i + 1));
    EXPECT_VALUES(hp_tensor_grad(c, weights[1]), 42 * (_i + 1));
    EXPECT_VALUES(hp_tensor_grad(c, weights[2]), 30 * (_i + 1));
    EXPECT_VALUES(hp_tensor_grad(c, x), 105 * (_i + 1));
}

/* Takes x, nothing and y. Gives x * x, nothing, x * y, and an integer. */
BLOCK(with_gaps) {
    ck_assert(in_count == 3 && in[0] && !in[1] && in[2]);
    count_call(payload);
    out[0] = hp_mul(c, in[0], in[0]);
    out[2] = hp_mul(c, in[0], in[2]);
    out[3] = hp_arange(c, 0, 2);
    DONE;
}

TEST(absent_arguments_keep_their_places_and_each_output_can_have_its_own_backward) {
    int calls = 0;
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor y = leaf_of(NUMBERS(5));
    hp_tensor out[4];
    hp_recompute(c, CALLBACK(with_gaps, &calls), HP_TENSORS(x, NULL, y), out, 4, NULL);
    ck_assert(!out[1] && !hp_tensor_requires_grad(c, out[3]));
    hp_backward(c, out[2]);
    EXPECT_VALUES(hp_tensor_grad(c, y), 3);
    hp_backward(c, out[0]);
    EXPECT_VALUES(hp_tensor_grad(c, x), 5 + 6);
    ck_assert_int_eq(calls, 2);
}

TEST(backward_can_be_limited_to_some_inputs) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor weights[] = {leaf_of(NUMBERS(3)), leaf_of(NUMBERS(5)), leaf_of(NUMBERS(7))};
    hp_tensor f = recomputed(outer_block, weights, x);
    hp_backward_many(c, &f, 1,
                     &(hp_backward_options){sizeof(hp_backward_options), .inputs = &weights[1],
                                            .input_count = 1});
    EXPECT_VALUES(hp_tensor_grad(c, weights[1]), 42);
    ck_assert(!hp_tensor_grad(c, x) && !hp_tensor_grad(c, weights[0]) &&
              !hp_tensor_grad(c, weights[2]));
}

enum { LONG = 100000, LONG_BYTES = 4 * LONG, LINKS = 8 };

BLOCK(chain) {
    if (payload)
        count_call(payload);
    out[0] = in[0];
    for (int i = 0; i < LINKS; i++)
        out[0] = hp_sin(c, out[0]);
    DONE;
}

TEST(a_block_keeps_no_intermediates_not_even_after_a_backward_that_retains_the_graph) {
    int calls = 0;
    hp_tensor x = random_leaf(HP_INTS(LONG));
    int64_t before = bytes_in_use();
    hp_tensor y = recomputed(chain, &calls, x);
    ck_assert_int_eq((bytes_in_use() - before) / LONG_BYTES, 1);
    hp_tensor loss = total(y);
    hp_backward_many(
        c, &loss, 1,
        &(hp_backward_options){sizeof(hp_backward_options), .retain_graph = HP_CHOICE_YES});
    ck_assert_int_eq((bytes_in_use() - before) / LONG_BYTES, 2);
    hp_tensor first = take_grad(x);
    hp_backward(c, loss);
    EXPECT_SAME(hp_tensor_grad(c, x), first);
    ck_assert_int_eq(calls, 3);
    hp_backward(c, loss);
    EXPECT_ERROR(HP_ERROR_STATE, "retain_graph");
}

BLOCK(cube) {
    out[0] = hp_mul(c, hp_mul(c, in[0], in[0]), in[0]);
    DONE;
}

static hp_tensor slope_of(hp_tensor y, hp_tensor x) {
    hp_tensor slope;
    hp_gradients(c, &y, 1,
                 &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true,
                                        .inputs = &x, .input_count = 1},
                 &slope);
    return slope;
}

TEST(create_graph_gives_higher_derivatives) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor first = slope_of(recomputed(cube, NULL, x), x);
    hp_tensor second = slope_of(first, x);
    EXPECT_VALUES(first, 12);
    EXPECT_VALUES(second, 12);
    EXPECT_VALUES(slope_of(second, x), 6);
}

/* (3 x^2)^2 */
BLOCK(squared_slope) {
    hp_tensor slope = slope_of(recomputed(cube, NULL, in[0]), in[0]);
    out[0] = hp_mul(c, slope, slope);
    DONE;
}

TEST(a_block_can_differentiate_inside_itself) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_backward(c, recomputed(squared_slope, NULL, x));
    EXPECT_VALUES(hp_tensor_grad(c, x), 36 * 8);
}

static int forwards;

BLOCK(double_by_pointer) {
    forwards++;
    out[0] =
        hp_tensor_from(c, &(float){2 * *(float *)hp_tensor_data(c, in[0])}, HP_FLOAT32, HP_INTS(1));
    DONE;
}

BLOCK(double_backward) {
    out[0] = hp_add(c, in[0], in[0]);
    DONE;
}

static hp_tensor doubled(hp_tensor x) {
    hp_custom_apply(c,
                    &(hp_custom_op){sizeof(hp_custom_op), .name = "double",
                                    .forward = double_by_pointer, .backward = double_backward},
                    &x, 1, &x, 1);
    return x;
}

static char devices[2][8];

/* 2 (2x)^2 + 1, of which backward needs only the first 2x. */
BLOCK(with_tail) {
    hp_tensor twice = doubled(in[0]);
    hp_tensor square = hp_mul(c, twice, twice);
    out[0] = hp_add(c, doubled(square), hp_number(c, 1));
    text_copy(devices[0], sizeof devices[0], hp_tensor_device(c, twice));
    text_copy(devices[1], sizeof devices[1], hp_tensor_device(c, square));
    if (payload)
        *(double *)payload = hp_tensor_item(c, out[0]);
    DONE;
}

TEST(the_recomputation_computes_nothing_once_it_has_what_backward_needs) {
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_backward(c, recomputed(with_tail, NULL, x));
    EXPECT_VALUES(hp_tensor_grad(c, x), 48);
    ck_assert_int_eq(forwards, 3);
    ck_assert_str_eq(devices[0], "cpu");
    ck_assert_str_eq(devices[1], "meta");
}

TEST(the_recomputation_still_computes_what_the_block_looks_at) {
    double seen = 0;
    hp_tensor y = recomputed(with_tail, &seen, leaf_of(NUMBERS(3)));
    seen = 0;
    hp_backward(c, y);
    ck_assert_double_eq(seen, 73);
}

static hp_retention save_doubling(void *names, const hp_op_info *asked) {
    text_append(names, PHRASE_SIZE, "%s %d, ", asked->name, (int)asked->bytes);
    return strcmp(asked->name, "double") == 0 ? HP_RETENTION_SAVE : HP_RETENTION_RECOMPUTE;
}

TEST(a_policy_is_asked_once_for_each_op_and_can_save_a_users_own) {
    phrase names = {""};
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_backward(c, recomputed_with(with_tail, NULL, x, POLICY(save_doubling, names.text)));
    EXPECT_VALUES(hp_tensor_grad(c, x), 48);
    ck_assert_int_eq(forwards, 2);
    ck_assert_str_eq(names.text, "double 0, mul 4, double 0, add 4, ");
}

enum { SIDE = 128, MATRIX_BYTES = 4 * SIDE * SIDE };
static const void *matmul_storages[2];

BLOCK(two_layers) {
    hp_tensor hidden = hp_matmul(c, hp_tanh(c, in[0]), payload);
    matmul_storages[hp_ctx_is_replaying(c)] = tensor_of(c, hidden)->storage;
    out[0] = hp_matmul(c, hp_sin(c, hp_sin(c, hidden)), payload);
    DONE;
}

TEST(the_ready_made_policy_keeps_the_matmuls_that_the_recomputation_needs_and_no_more) {
    hp_tensor x = random_leaf(HP_INTS(SIDE, SIDE));
    hp_tensor w = random_leaf(HP_INTS(SIDE, SIDE));
    hp_backward(c, total(recomputed(two_layers, w, x)));
    hp_tensor expected = take_grad(w);
    int64_t before = bytes_in_use();
    hp_scope_begin(c);
    hp_tensor loss =
        hp_scope_return(c, total(recomputed_with(two_layers, w, x, POLICY(hp_policy_save_costly))));
    ck_assert_int_eq((bytes_in_use() - before) / MATRIX_BYTES, 1);
    hp_backward(c, loss);
    ck_assert_ptr_eq(matmul_storages[0], matmul_storages[1]);
    EXPECT_SAME(hp_tensor_grad(c, w), expected);
}

TEST(payloads_are_destroyed_once_and_the_blocks_only_after_backward) {
    int blocks = 0;
    int policies = 0;
    hp_tensor y;
    hp_recompute(c, CALLBACK(cube, &blocks, count_call), HP_TENSORS(leaf_of(NUMBERS(1))), &y, 1,
                 POLICY(hp_policy_save_costly, &policies, count_call));
    ck_assert(blocks == 0 && policies == 1);
    hp_backward(c, y);
    ck_assert_int_eq(blocks, 1);
    hp_recompute(c, CALLBACK(cube, &blocks, count_call), NULL, 33, &y, 1,
                 POLICY(hp_policy_save_costly, &policies, count_call));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "0 to 32 inputs");
    ck_assert(blocks == 2 && policies == 2);
    hp_recompute(c, NULL, NULL, 0, &y, 1, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the block has no function");
}

TEST(without_gradients_a_block_is_simply_called) {
    int calls = 0;
    hp_ctx_set_grad_enabled(c, false);
    ck_assert(!hp_tensor_requires_grad(c, recomputed(chain, &calls, leaf_of(NUMBERS(1)))));
    ck_assert_int_eq(calls, 1);
}

BLOCK(square_payload) {
    out[0] = hp_mul(c, payload, payload);
    DONE;
}

static void note_warning(void *warnings, const char *message) {
    text_append(warnings, PHRASE_SIZE, "%s|", message);
}

TEST(a_call_without_a_tensor_argument_warns_and_works) {
    phrase warnings = {""};
    c->options.warn = note_warning;
    c->options.warn_payload = warnings.text;
    hp_tensor w = leaf_of(NUMBERS(3));
    hp_backward(c, recomputed(square_payload, w, NULL));
    EXPECT_VALUES(hp_tensor_grad(c, w), 6);
    ck_assert_str_eq(warnings.text, "recompute: no argument is a tensor, so only the block's "
                                    "weights and payload can get gradients|");
}

static void differentiate_nested_blocks(void) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor weights[] = {leaf_of(NUMBERS(3)), leaf_of(NUMBERS(5)), leaf_of(NUMBERS(7))};
    hp_tensor f = recomputed_with(outer_block, weights, x, POLICY(swap_everything));
    hp_backward(c, slope_of(recomputed(squared_slope, NULL, f), x));
}

TEST(failing_any_allocation_is_an_error_and_leaks_nothing) {
    ck_assert_int_gt(check_every_allocation(differentiate_nested_blocks), 200);
}
