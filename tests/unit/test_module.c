/* Modules and their parameters. */
#include "support/support.h"

static hp_module *two_layers(bool reversed) {
    hp_module *model;
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_linear_create(c, model, reversed ? "b" : "a", 3, 3, NULL, NULL);
    hp_linear_create(c, model, reversed ? "a" : "b", 3, 3, NULL, NULL);
    return model;
}

TEST(starting_weights_depend_on_the_seed_and_path_alone) {
    hp_tensor first = hp_parameter(c, two_layers(false), "a.weight");
    hp_module *other = two_layers(true);
    ck_assert_double_eq(relative_error(hp_parameter(c, other, "a.weight"), first, 0), 0);
    ck_assert_double_gt(relative_error(hp_parameter(c, other, "b.weight"), first, 0), 0.1);
    hp_ctx_set_seed(c, 1);
    ck_assert_double_gt(relative_error(hp_parameter(c, two_layers(false), "a.weight"), first, 0),
                        0.1);
}

TEST(an_error_names_the_module_it_happened_in) {
    hp_module *root;
    hp_module *blocks;
    hp_module_create(c, NULL, NULL, NULL, NULL, &root);
    hp_module_create(c, root, "blocks", NULL, NULL, &blocks);
    hp_linear_create(c, blocks, "3", 4, 2, NULL, NULL);
    hp_call(c, root, NULL, vector_of(NUMBERS(1, 2, 3)));
    ck_assert_str_eq(
        hp_error(c),
        "blocks.3: linear: the input [3] does not fit the weight [2, 4], which is [out, in]");
    hp_error_clear(c);
    hp_call(c, root, "blocks.4", NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no module blocks.4");
}

TEST(a_tied_table_is_one_parameter_with_the_gradient_of_both_uses) {
    hp_module *model;
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_embedding_create(c, model, "in", 3, 2, NULL, NULL);
    hp_tensor table = hp_parameter(c, model, "in.weight");
    hp_linear_create(c, model, "out", 2, 3,
                     &(hp_layer_options){sizeof(hp_layer_options),
                                         .weight = &(hp_init){sizeof(hp_init), .tied = table},
                                         .no_bias = true},
                     NULL);
    hp_tensor_write(c, table, (float[]){1, 2, 3, 4, 5, 6}, HP_FLOAT32, 6);
    hp_tensor loss = hp_sum(c, hp_call(c, model, NULL, hp_arange(c, 0, 1)), NULL, 0, false);
    hp_backward(c, loss);
    ck_assert_int_eq(hp_module_parameter_count(c, model), 1);
    EXPECT_VALUES(loss, 33);
    EXPECT_VALUES(hp_tensor_grad(c, table), 10, 14, 1, 2, 1, 2);
}

static hp_tensor untidy(hp_ctx *context, hp_module *m, hp_tensor x) {
    (void)m;
    hp_scope_begin(context);
    hp_ctx_set_grad_enabled(context, false);
    hp_full(context, 0, HP_FLOAT32, HP_INTS(100000));
    return hp_add(context, x, x);
}

TEST(a_call_frees_its_intermediates_and_cannot_change_its_callers_state) {
    hp_module *m;
    hp_module_create(c, NULL, NULL, untidy, NULL, &m);
    EXPECT_VALUES(hp_call(c, m, NULL, vector_of(NUMBERS(2))), 4);
    ck_assert_int_lt(bytes_in_use(), 20000);
    ck_assert(hp_ctx_set_grad_enabled(c, true));
}

static hp_status sum_and_product(hp_ctx *context, void *m, const hp_tensor *inputs,
                                 int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    if (input_count != 2 || output_count != 2)
        return hp_fail(context, HP_ERROR_USER, hp_module_settings(m));
    outputs[0] = hp_add(context, inputs[0], inputs[1]);
    outputs[1] = hp_mul(context, inputs[0], inputs[1]);
    return HP_OK;
}

static int destructions;

static void count_destruction(void *settings) {
    destructions += strcmp(settings, "needs two") == 0;
}

TEST(a_module_can_have_several_inputs_and_outputs_and_settings_with_a_destructor) {
    hp_module_options options = {sizeof options, .forward_many = sum_and_product,
                                 .settings = "needs two", .settings_size = sizeof "needs two",
                                 .settings_destroy = count_destruction};
    hp_module *m;
    hp_module_create(c, NULL, "pair", NULL, &options, &m);
    hp_tensor results[2];
    hp_call_many(c, m, NULL, (hp_tensor[]){hp_number(c, 3), hp_number(c, 4)}, 2, results, 2);
    EXPECT_VALUES(results[0], 7);
    EXPECT_VALUES(results[1], 12);
    hp_call(c, m, NULL, results[0]);
    EXPECT_ERROR(HP_ERROR_USER, "pair: needs two");
    hp_module_destroy(c, m);
    ck_assert_int_eq(destructions, 1);
    hp_module_create(c, NULL, "a.b", NULL, &options, &m);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "without a dot");
    ck_assert_int_eq(destructions, 2);
}

TEST(dropout_draws_anew_at_each_call_and_rests_outside_training) {
    hp_module *m;
    hp_dropout_create(c, NULL, "drop", 0.5, &m);
    hp_tensor ones = hp_full(c, 1, HP_FLOAT32, HP_INTS(64));
    hp_tensor first = hp_call(c, m, NULL, ones);
    ck_assert_double_gt(relative_error(hp_call(c, m, NULL, ones), first, 0), 0);
    hp_ctx_set_seed(c, 0);
    hp_dropout(c, ones, 0.5); /* a draw elsewhere does not move the module's */
    ck_assert_double_eq(relative_error(hp_call(c, m, NULL, ones), first, 0), 0);
    hp_module_set_training(m, false);
    ck_assert_double_eq(relative_error(hp_call(c, m, NULL, ones), ones, 0), 0);
}

TEST(a_name_is_used_once_and_only_a_root_is_destroyed) {
    hp_module *model = two_layers(false);
    hp_module_add_parameter(c, model, "a", HP_INTS(1), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "already has something named a");
    hp_module_destroy(c, hp_module_child(c, model, "a"));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "is part of another");
}
