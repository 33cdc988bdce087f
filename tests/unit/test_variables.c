/* A tensor's gradient and history, and the options of backward. */
#include "support/support.h"

static phrase last_warning;

static void note_warning(void *payload, const char *message) {
    (void)payload;
    last_warning = phrase_format("%s", message);
}

static hp_tensor total(hp_tensor x) {
    return hp_sum(c, x, NULL, 0, false);
}

static hp_tensor gradient_of(hp_tensor y, hp_tensor x, bool create_graph) {
    hp_tensor found;
    hp_gradients(c, &y, 1,
                 &(hp_backward_options){sizeof(hp_backward_options), .create_graph = create_graph,
                                        .inputs = &x, .input_count = 1},
                 &found);
    return found;
}

TEST(only_floating_and_complex_leaves_can_require_a_gradient) {
    hp_tensor_set_requires_grad(c, hp_full(c, 1, HP_COMPLEX64, HP_INTS(1)), true);
    EXPECT_OK();
    hp_tensor_set_requires_grad(c, hp_arange(c, 0, 2), true);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "not int64 [2]");
    hp_tensor y = hp_exp(c, leaf_of(NUMBERS(1)));
    ck_assert(!hp_tensor_is_leaf(c, y) && hp_tensor_is_leaf(c, hp_exp(c, vector_of(NUMBERS(1)))));
    hp_tensor_set_requires_grad(c, y, false);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "only on a leaf, and this is the result of exp");
}

TEST(a_non_leaf_has_a_gradient_only_if_it_retains_it) {
    c->options.warn = note_warning;
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor kept = hp_mul(c, x, x);
    hp_tensor lost = hp_mul(c, kept, hp_number(c, 3));
    hp_tensor_retain_grad(c, kept);
    hp_tensor_retain_grad(c, x);
    ck_assert(hp_tensor_retains_grad(c, kept) && !hp_tensor_retains_grad(c, lost) &&
              !hp_tensor_retains_grad(c, x));
    ck_assert_ptr_null(hp_tensor_grad(c, kept));
    ck_assert_str_eq(last_warning.text, "");
    hp_backward(c, hp_neg(c, lost));
    EXPECT_VALUES(hp_tensor_grad(c, kept), -3);
    ck_assert_ptr_null(hp_tensor_grad(c, lost));
    ck_assert_ptr_nonnull(strstr(last_warning.text, "retain_grad"));
}

TEST(a_gradient_can_be_set_and_cleared) {
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_tensor_set_grad(c, x, vector_of(NUMBERS(10, 20)));
    hp_backward(c, total(x));
    EXPECT_VALUES(hp_tensor_grad(c, x), 11, 21);
    hp_tensor_set_grad(c, x, NULL);
    ck_assert_ptr_null(hp_tensor_grad(c, x));
    hp_tensor_set_grad(c, x, vector_of(NUMBERS(1)));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the gradient of float32 [2] cannot be float32 [1]");
}

TEST(detach_shares_memory_and_stops_the_gradient) {
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor frozen = hp_detach(c, x);
    ck_assert(!hp_tensor_requires_grad(c, frozen) && !hp_tensor_grad_fn(c, frozen));
    hp_backward(c, hp_mul(c, x, frozen));
    EXPECT_VALUES(hp_tensor_grad(c, x), 3);
    ck_assert_ptr_null(hp_tensor_grad(c, frozen));
    hp_tensor_copy(c, frozen, hp_number(c, 7));
    EXPECT_VALUES(x, 7);
}

TEST(the_graph_can_be_walked_and_drawn) {
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_tensor halves[2];
    hp_split(c, x, 0, NULL, halves, 2);
    hp_tensor y = hp_mul(c, halves[1], hp_number(c, 2));
    ck_assert_ptr_null(hp_tensor_grad_fn(c, x));
    ck_assert_int_eq(hp_tensor_output_nr(c, halves[1]), 1);
    hp_node product = hp_tensor_grad_fn(c, y);
    int64_t output;
    hp_node split = hp_node_input(c, product, 0, &output);
    ck_assert_str_eq(hp_node_name(c, product), "mul");
    ck_assert(hp_node_input_count(c, product) == 2 && output == 1 &&
              !hp_node_input(c, product, 1, NULL));
    ck_assert_uint_eq(hp_node_id(c, split), hp_node_id(c, hp_tensor_grad_fn(c, halves[0])));
    EXPECT_VALUES(hp_node_leaf(c, hp_node_input(c, split, 0, NULL)), 1, 2);
    ck_assert_str_eq(hp_graph_to_dot(c, &y, 1),
                     "digraph {\n"
                     "  n2 [shape=ellipse, label=\"leaf\\nfloat32 [2]\"];\n"
                     "  n1 [shape=box, label=\"split\\nfloat32 [1]\"];\n"
                     "  n2 -> n1;\n"
                     "  n3 [shape=box, label=\"mul\\nfloat32 [1]\"];\n"
                     "  n1 -> n3 [label=1];\n"
                     "}\n");
    hp_neg(c, (hp_tensor)product);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the handle is to something else");
}

TEST(create_graph_gives_derivatives_of_any_order) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor y = hp_pow(c, x, hp_integer(c, 5));
    static const double EXPECTED[] = {80, 160, 240, 240, 120, 0};
    for (size_t order = 0; order < COUNT_OF(EXPECTED); order++) {
        y = gradient_of(y, x, true);
        EXPECT_VALUES(y, EXPECTED[order]);
    }
    ck_assert_ptr_null(hp_tensor_grad(c, x));
}

TEST(retain_graph_defaults_to_create_graph) {
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor y = hp_mul(c, x, x);
    hp_backward_many(
        c, &y, 1,
        &(hp_backward_options){sizeof(hp_backward_options), .retain_graph = HP_CHOICE_YES});
    ck_assert(!hp_tensor_requires_grad(c, hp_tensor_grad(c, x)));
    hp_backward_many(c, &y, 1,
                     &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true});
    hp_backward_many(c, &y, 1,
                     &(hp_backward_options){sizeof(hp_backward_options),
                                            .retain_graph = HP_CHOICE_NO, .create_graph = true});
    EXPECT_VALUES(hp_tensor_grad(c, x), 18);
    EXPECT_VALUES(gradient_of(hp_tensor_grad(c, x), x, false), 4);
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "retain_graph");
}

TEST(a_gradient_with_a_graph_does_not_keep_its_own_tensor_alive) {
    int64_t before = 0;
    for (int round = 0; round < 2; round++) {
        before = bytes_in_use();
        hp_scope_begin(c);
        hp_tensor x = leaf_of(NUMBERS(3));
        hp_backward_many(c, HP_TENSORS(hp_exp(c, hp_mul(c, x, x))),
                         &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true});
        hp_scope_end(c);
    }
    ck_assert_int_eq(bytes_in_use(), before);
}

TEST(inputs_limit_what_is_computed_and_what_accumulates) {
    hp_tensor a = leaf_of(NUMBERS(2));
    hp_tensor b = leaf_of(NUMBERS(3));
    hp_tensor unreached = leaf_of(NUMBERS(4));
    hp_tensor square = hp_mul(c, b, b);
    hp_tensor middle = hp_mul(c, a, hp_number(c, 5));
    hp_tensor y = hp_mul(c, middle, square);
    hp_backward_many(c, &y, 1,
                     &(hp_backward_options){sizeof(hp_backward_options),
                                            .inputs = (hp_tensor[]){a, unreached, middle, a},
                                            .input_count = 4});
    EXPECT_VALUES(hp_tensor_grad(c, a), 45);
    EXPECT_VALUES(hp_tensor_grad(c, middle), 9);
    ck_assert(!hp_tensor_grad(c, b) && !hp_tensor_grad(c, unreached));
    hp_backward(c, square); /* it was not run, so it still has what it saved */
    EXPECT_VALUES(hp_tensor_grad(c, b), 6);
    ck_assert_ptr_null(gradient_of(hp_neg(c, a), unreached, false));
    hp_backward_many(c, &a, 1, &(hp_backward_options){sizeof(hp_backward_options), .inputs = &a});
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the list of inputs is empty");
}

static void backward_with(hp_tensor second, hp_tensor gradient) {
    hp_backward_many(c, HP_TENSORS(leaf_of(NUMBERS(1)), second),
                     &(hp_backward_options){sizeof(hp_backward_options),
                                            .gradients = (hp_tensor[]){NULL, gradient}});
}

TEST(each_fault_of_an_outputs_gradient_has_an_error_of_its_own) {
    hp_tensor pair = leaf_of(NUMBERS(1, 2));
    hp_tensor complex_one = hp_cast(c, leaf_of(NUMBERS(1)), HP_COMPLEX64);
    backward_with(pair, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "output 1 is float32 [2], so its gradient must be given");
    backward_with(complex_one, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "output 1 is complex64 [1], so its gradient must be given");
    backward_with(pair, vector_of(NUMBERS(1, 2, 3)));
    EXPECT_ERROR(HP_ERROR_ARGUMENT,
                 "output 1 has the shape [2], but its gradient has the shape [3]");
    backward_with(complex_one, vector_of(NUMBERS(1)));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "output 1 is complex64 and its gradient is float32");
    backward_with(vector_of(NUMBERS(1)), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "output 1 does not require a gradient");
    ck_assert_ptr_null(hp_tensor_grad(c, pair));
    backward_with(pair, hp_arange(c, 5, 7));
    EXPECT_VALUES(hp_tensor_grad(c, pair), 5, 6);
}

TEST(a_graph_a_million_nodes_deep_neither_overflows_the_stack_nor_leaks) {
    hp_tensor x = leaf_of(NUMBERS(1));
    hp_backward(c, hp_neg(c, x));
    int64_t before = bytes_in_use();
    hp_tensor y = hp_keep(c, x);
    for (int depth = 0; depth < 1000000; depth++) {
        hp_scope_begin(c);
        hp_tensor next = hp_keep(c, hp_neg(c, y));
        hp_release(c, y);
        y = next;
        hp_scope_end(c);
    }
    hp_backward(c, y);
    hp_release(c, y);
    EXPECT_VALUES(hp_tensor_grad(c, x), 0);
    ck_assert_int_eq(bytes_in_use(), before);
}

static void count_release(void *counter) {
    ++*(int *)counter;
}

TEST(wrapped_memory_is_shared_and_released_after_its_last_user) {
    float memory[] = {1, 2, 3, 4};
    int releases = 0;
    hp_scope_begin(c);
    hp_tensor t = hp_tensor_wrap(
        c, memory, HP_FLOAT32, HP_INTS(2, 2),
        &(hp_tensor_wrap_options){sizeof(hp_tensor_wrap_options), .strides = (int64_t[]){1, 2},
                                  .payload = &releases, .destroy = count_release});
    hp_tensor row = hp_scope_return(c, hp_select(c, t, 0, 1));
    memory[3] = 9;
    EXPECT_VALUES(row, 2, 9);
    ck_assert(hp_tensor_data(c, row) == memory + 1 && hp_tensor_stride(c, row, 0) == 2);
    hp_scope_begin(c);
    hp_tensor y = total(hp_mul(c, leaf_of(NUMBERS(1, 1)), row));
    hp_tensor_mark_changed(c, row);
    hp_drop(c, row);
    ck_assert_int_eq(releases, 0);
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "changed in place");
    hp_scope_end(c);
    ck_assert_int_eq(releases, 1);
}

TEST(tensors_print_with_their_middle_left_out_if_large) {
    ck_assert_str_eq(
        hp_tensor_format(c, hp_reshape(c, leaf_of(NUMBERS(1, 2.5, -3, 4)), HP_INTS(2, 2))),
        "[[1, 2.5],\n [-3, 4]] (float32 [2, 2], requires grad)");
    ck_assert_str_eq(hp_tensor_format(c, hp_arange(c, 0, 2000)),
                     "[0, 1, 2, ..., 1997, 1998, 1999] (int64 [2000])");
    ck_assert_str_eq(
        hp_tensor_format(c, hp_tensor_from(c, (float[]){1, -2}, HP_COMPLEX64, NULL, 0)),
        "1-2i (complex64 [])");
    ck_assert_str_eq(hp_tensor_format(c, hp_full(c, 1, HP_BOOL, HP_INTS(1))), "[true] (bool [1])");
}

TEST(a_retained_gradient_is_filled_by_backward_with_inputs_but_not_by_the_functional_form) {
    hp_tensor x = leaf_of(NUMBERS(2));
    hp_tensor y = hp_neg(c, x);
    hp_tensor_retain_grad(c, y);
    gradient_of(hp_neg(c, y), x, false);
    ck_assert_ptr_null(hp_tensor_grad(c, y));
    for (int64_t count = 1; count <= 2; count++)
        hp_backward_many(c, HP_TENSORS(hp_neg(c, y)),
                         &(hp_backward_options){sizeof(hp_backward_options),
                                                .inputs = (hp_tensor[]){x, y},
                                                .input_count = count});
    EXPECT_VALUES(hp_tensor_grad(c, y), -2);
}

TEST(an_ignored_row_or_a_zero_exponent_puts_no_nan_in_a_gradient) {
    hp_tensor logits = leaf_of(NUMBERS(0, 0, -INFINITY, -INFINITY));
    hp_tensor targets = hp_tensor_from(c, (int64_t[]){0, -100}, HP_INT64, HP_INTS(2));
    EXPECT_VALUES(
        gradient_of(hp_cross_entropy(c, hp_reshape(c, logits, HP_INTS(2, 2)), targets, NULL),
                    logits, true),
        -0.5, 0.5, 0, 0);
    hp_tensor x = leaf_of(NUMBERS(1.5));
    EXPECT_VALUES(gradient_of(hp_pow(c, x, hp_full(c, 0, HP_UINT8, HP_INTS(1))), x, false), 0);
}
