/* Gradients of DTensors, users' functions on them, and recompute. */
#include "mesh/mesh.h"

static hp_tensor leaf_in(const char *text, hp_tensor whole) {
    hp_tensor x = spread(whole, layout(text));
    hp_tensor_set_requires_grad(c, x, true);
    return x;
}

TEST(a_gradient_has_its_tensors_layout_and_accumulates) {
    hp_tensor x = leaf_in("(x)", counting(HP_INTS(3)));
    for (int i = 0; i < 2; i++)
        hp_backward(c, total(hp_mul(c, x, hp_dtensor_redistribute(c, x, layout("()")))));
    ck_assert_ptr_eq(hp_tensor_layout(c, hp_tensor_grad(c, x)), layout("(x)"));
    EXPECT_VALUES(hp_tensor_grad(c, x), 0, 4, 8);
    hp_tensor detached = hp_detach(c, x);
    ck_assert_ptr_eq(hp_tensor_layout(c, detached), layout("(x)"));
    ck_assert(!hp_tensor_requires_grad(c, detached) && !hp_tensor_grad(c, detached));
}

TEST(the_gradient_of_a_local_tensor_is_the_part_of_the_whole) {
    hp_tensor part = hp_detach(c, local_of(spread(counting(HP_INTS(5)), layout("(x)"))));
    hp_tensor_set_requires_grad(c, part, true);
    hp_tensor whole = hp_dtensor_to_full(c, hp_dtensor_from_local(c, part, layout("(x)"), NULL, 0));
    hp_backward(c, total(hp_mul(c, whole, whole)));
    EXPECT_SAME(hp_tensor_grad(c, part), hp_add(c, part, part));
}

TEST_EACH(the_parts_of_a_partial_get_their_shares_of_the_gradient, on_two) {
    static const char *const TEXTS[] = {"() sum(x)", "() mean(x)", "() max(x)"};
    const double shares[][2] = {{1, 1}, {0.5, 0.5}, {(double)own_place(), 0.5}};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        hp_tensor part = leaf_of(NUMBERS((double)own_place(), 7));
        hp_backward(c, total(hp_dtensor_from_local(c, part, layout(TEXTS[i]), NULL, 0)));
        EXPECT_VALUES(hp_tensor_grad(c, part), shares[i][0], shares[i][1]);
    }
}

TEST(a_gradient_can_be_set_to_a_dtensor_or_a_local_part_or_cleared) {
    hp_tensor x = leaf_in("(x)", counting(HP_INTS(4)));
    hp_tensor_set_grad(c, x, spread(counting(HP_INTS(4)), layout("() sum(x)")));
    EXPECT_SAME(local_of(hp_tensor_grad(c, x)), local_of(x));
    hp_tensor part = hp_neg(c, hp_detach(c, local_of(x)));
    hp_tensor_set_grad(c, x, part);
    EXPECT_VALUES(hp_tensor_grad(c, x), 0, -1, -2, -3);
    hp_tensor_copy(c, part, hp_number(c, 5));
    EXPECT_VALUES(hp_tensor_grad(c, x), 5, 5, 5, 5);
    hp_backward(c, total(x));
    EXPECT_VALUES(hp_tensor_grad(c, x), 6, 6, 6, 6);
    hp_tensor_set_grad(c, x, counting(HP_INTS(7)));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "not [7]");
    hp_tensor_set_grad(c, x, NULL);
    ck_assert_ptr_null(hp_tensor_grad(c, x));
}

BLOCK(product_forward) {
    ck_assert_ptr_null(hp_tensor_layout(c, in[0]));
    hp_custom_save(c, in[0]);
    hp_custom_save(c, in[1]);
    out[0] = hp_matmul(c, in[0], in[1]);
    DONE;
}

BLOCK(product_backward) {
    out[0] = hp_matmul(c, in[0], hp_transpose(c, in[2], 0, 1));
    out[1] = hp_matmul(c, hp_transpose(c, in[1], 0, 1), in[0]);
    DONE;
}

static hp_tensor users_product(hp_tensor a, hp_tensor b, const char *rule) {
    hp_tensor y;
    hp_custom_op product = {sizeof product, .name = "product", .forward = product_forward,
                            .backward = product_backward, .sharding = rule};
    hp_custom_apply(c, &product, HP_TENSORS(a, b), &y, 1);
    return y;
}

TEST(a_users_rule_gives_the_unsharded_values_and_gradients) {
    hp_tensor a = counting(HP_INTS(5, 3));
    hp_tensor b = counting(HP_INTS(3, 4));
    hp_tensor_set_requires_grad(c, a, true);
    hp_tensor_set_requires_grad(c, b, true);
    hp_tensor y = hp_matmul(c, a, b);
    hp_backward(c, total(hp_mul(c, y, y)));
    layout_list of_a = layouts_for(a);
    layout_list of_b = layouts_for(b);
    for (int i = 0; i < 100; i++) {
        hp_tensor sharded[2] = {spread(a, of_a.items[draw_below(of_a.count)])};
        sharded[1] = spread(b, of_b.items[draw_below(of_b.count)]);
        hp_tensor_set_requires_grad(c, sharded[0], true);
        hp_tensor_set_requires_grad(c, sharded[1], true);
        hp_tensor ours = users_product(sharded[0], sharded[1], "bi,io->bo");
        hp_backward(c, total(hp_mul(c, ours, ours)));
        EXPECT_SAME(ours, y);
        EXPECT_SAME(hp_tensor_grad(c, sharded[0]), hp_tensor_grad(c, a));
        EXPECT_SAME(hp_tensor_grad(c, sharded[1]), hp_tensor_grad(c, b));
    }
}

TEST(a_rule_that_does_not_fit_is_explained) {
    hp_tensor x = leaf_in("(x)", counting(HP_INTS(2, 3)));
    users_product(x, x, "bi,io->bo");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the label i of its sharding rule has the sizes 3 and 2");
    users_product(x, hp_transpose(c, x, 0, 1), "b_,_o->bb_");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "has the label b twice");
    users_product(x, hp_transpose(c, x, 0, 1), "bi,i_->bi");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "product: its sharding rule promises a part of");
    users_product(x, x, "b,io");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "product: its sharding rule \"b,io\" does not fit");
}

BLOCK(scale_and_pass_on) {
    ck_assert(!hp_tensor_layout(c, in[0]) && !hp_tensor_layout(c, in[1]));
    out[0] = hp_mul(c, in[0], in[1]);
    out[1] = in[2];
    DONE;
}

TEST(a_local_function_sees_parts_and_a_replicated_input_gets_its_whole_gradient) {
    hp_tensor x = leaf_in("()", counting(HP_INTS(3, 2)));
    hp_tensor w = leaf_in("()", vector_of(NUMBERS(2, 3)));
    hp_tensor plain = counting(HP_INTS(2));
    const hp_layout *inputs[] = {layout("(x)"), layout("()"), NULL};
    const hp_layout *outputs[] = {layout("(x)"), NULL};
    hp_local_map_options options = {sizeof options, .input_layouts = inputs,
                                    .output_layouts = outputs, .output_layout_count = 2};
    hp_tensor y[2];
    hp_dtensor_local_map(c, CALLBACK(scale_and_pass_on), HP_TENSORS(x, w, plain), y, 2, &options);
    hp_backward(c, total(y[0]));
    EXPECT_VALUES(y[0], 0, 3, 4, 9, 8, 15);
    ck_assert_ptr_eq(tensor_of(c, y[1]), tensor_of(c, plain));
    EXPECT_VALUES(hp_tensor_grad(c, w), 6, 9);
    EXPECT_VALUES(hp_tensor_grad(c, x), 2, 3, 2, 3, 2, 3);
    options.output_layout_count = 1;
    hp_dtensor_local_map(c, CALLBACK(scale_and_pass_on), HP_TENSORS(x, w, plain), y, 2, &options);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "has 2 outputs, but 1 output layouts");
}

BLOCK(inner) {
    out[0] = hp_mul(c, ((hp_tensor *)payload)[1], in[0]);
    DONE;
}

BLOCK(outer) {
    hp_tensor *weights = payload;
    out[0] = hp_mul(c, weights[2], recomputed(inner, weights, hp_mul(c, weights[0], in[0])));
    DONE;
}

TEST(a_sharded_weight_in_a_nested_block_called_twice_gets_both_gradients) {
    hp_tensor x = leaf_in("()", vector_of(NUMBERS(2)));
    hp_tensor weights[3];
    for (int i = 0; i < 3; i++)
        weights[i] = leaf_in(i == 1 ? "(x)" : "()", vector_of(NUMBERS(3 + 2 * i)));
    hp_tensor first = recomputed(outer, weights, x);
    hp_backward(c, total(hp_add(c, first, recomputed(outer, weights, x))));
    EXPECT_VALUES(hp_tensor_grad(c, weights[0]), 140);
    EXPECT_VALUES(hp_tensor_grad(c, weights[1]), 84);
    EXPECT_VALUES(hp_tensor_grad(c, weights[2]), 60);
    EXPECT_VALUES(hp_tensor_grad(c, x), 210);
}

BLOCK(with_traffic) {
    hp_tensor hidden = hp_dropout(c, hp_gelu(c, hp_matmul(c, in[0], payload)), 0.25);
    hp_tensor moved = hp_dtensor_redistribute(c, hp_softmax(c, hidden, 0), layout("(None, x)"));
    out[0] = hp_neg(c, hp_tanh(c, hp_matmul(c, moved, payload)));
    DONE;
}

static hp_retention answer_with(void *answer, const hp_op_info *asked) {
    (void)asked;
    return *(hp_retention *)answer;
}

TEST(recompute_and_swap_change_no_bit_of_a_block_that_communicates) {
    hp_tensor x = leaf_in("(x)", hp_random_normal(c, HP_FLOAT32, HP_INTS(5, 7)));
    hp_tensor w = leaf_in("(None, x)", hp_random_normal(c, HP_FLOAT32, HP_INTS(7, 7)));
    hp_tensor y;
    hp_ctx_set_seed(c, 1);
    with_traffic(c, w, &x, 1, &y, 1);
    hp_backward(c, total(y));
    hp_tensor expected[] = {take_grad(x), take_grad(w)};
    for (hp_retention answer = HP_RETENTION_RECOMPUTE; answer <= HP_RETENTION_SWAP; answer++) {
        hp_ctx_set_seed(c, 1);
        hp_backward(c, total(recomputed_with(with_traffic, w, x, POLICY(answer_with, &answer))));
        EXPECT_SAME(take_grad(x), expected[0]);
        EXPECT_SAME(take_grad(w), expected[1]);
    }
}
