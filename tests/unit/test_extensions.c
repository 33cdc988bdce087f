/* Tensor hooks, forward and backward hooks of modules, custom ops, and anomaly mode. */
#include "support/support.h"

static char seen[512];
static int destructions;

static hp_tensor total(hp_tensor x) {
    return hp_sum(c, x, NULL, 0, false);
}

static void count_destruction(void *payload) {
    (void)payload;
    destructions++;
}

/* Notes each input's sum, and multiplies the first by the payload, unless that is NULL. */
static hp_status observe(hp_ctx *context, void *factor, const hp_tensor *inputs,
                         int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    for (int64_t i = 0; i < input_count; i++)
        text_append(seen, sizeof seen, "%s%s", i > 0 ? "," : "(",
                    inputs[i] ? phrase_format("%g", hp_tensor_item(context, total(inputs[i]))).text
                              : "-");
    text_append(seen, sizeof seen, ")%d", (int)output_count);
    if (factor)
        outputs[0] = hp_mul(context, inputs[0], *(hp_tensor *)factor);
    return HP_OK;
}

static const hp_callback *observer(hp_tensor *factor) {
    static hp_callback callback;
    callback = (hp_callback){sizeof callback, .function = observe, .payload = factor,
                             .destroy = count_destruction};
    return &callback;
}

TEST(a_tensor_hook_sees_the_whole_gradient_once_and_may_replace_it) {
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor ten = hp_number(c, 10);
    int64_t first;
    hp_tensor_add_hook(c, x, observer(&ten), &first);
    hp_tensor_add_hook(c, x, observer(NULL), NULL);
    hp_backward(c, hp_mul(c, x, x));
    ck_assert_str_eq(seen, "(6)1(60)1");
    EXPECT_VALUES(hp_tensor_grad(c, x), 60);
    hp_tensor_remove_hook(c, x, first);
    ck_assert_int_eq(destructions, 1);
    hp_backward(c, x);
    EXPECT_VALUES(hp_tensor_grad(c, x), 61);
    hp_drop(c, x);
}

TEST(a_hook_on_a_result_outlives_its_handle_and_must_keep_the_shape) {
    hp_tensor pair = vector_of(NUMBERS(1, 1));
    hp_tensor y = hp_neg(c, leaf_of(NUMBERS(3)));
    hp_tensor z = hp_neg(c, y);
    hp_tensor_add_hook(c, y, observer(&pair), NULL);
    hp_drop(c, y);
    hp_backward(c, z);
    EXPECT_ERROR(HP_ERROR_ARGUMENT,
                 "a hook replaced a gradient of float32 [1] with one of float32 [2]");
    hp_tensor_add_hook(c, pair, observer(NULL), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "cannot have a hook");
    ck_assert_int_eq(destructions, 1);
}

/* Takes x and m; gives w * x, m, an integer tensor and 2x. */
static hp_status mixed_forward(hp_ctx *context, void *m, const hp_tensor *inputs,
                               int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    ck_assert(input_count == 2 && output_count == 4);
    outputs[0] = hp_mul(context, hp_parameter(context, m, "w"), inputs[0]);
    outputs[1] = inputs[1];
    outputs[2] = hp_arange(context, 0, 2);
    outputs[3] = hp_add(context, inputs[0], inputs[0]);
    return HP_OK;
}

static hp_module *mixed_module(void) {
    hp_module *m;
    hp_module_create(c, NULL, NULL, NULL,
                     &(hp_module_options){sizeof(hp_module_options), .forward_many = mixed_forward},
                     &m);
    hp_module_add_parameter(c, m, "w", NULL, 0, &(hp_init){sizeof(hp_init), .center = 3});
    return m;
}

static void run_mixed(hp_module *m, hp_tensor x) {
    hp_tensor outputs[4];
    hp_call_many(c, m, NULL, HP_TENSORS(x, vector_of(NUMBERS(1, 0))), outputs, 4);
    ck_assert(!hp_tensor_requires_grad(c, outputs[1]));
    hp_backward(c, total(hp_mul(c, outputs[0], outputs[1])));
}

TEST(a_backward_hook_fires_once_over_slots_of_which_some_need_no_gradient) {
    hp_module *m = mixed_module();
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_module_add_hook(c, m, HP_AFTER_BACKWARD, observer(NULL), NULL);
    run_mixed(m, x);
    ck_assert_str_eq(seen, "(3,-,1,-,-,-)2");
    EXPECT_VALUES(hp_tensor_grad(c, x), 3, 0);
    EXPECT_VALUES(hp_tensor_grad(c, hp_parameter(c, m, "w")), 1);
    *seen = '\0';
    run_mixed(m, vector_of(NUMBERS(1, 2)));
    ck_assert_str_eq(seen, "(-,-,1,-,-,-)2");
}

TEST(each_kind_of_module_hook_can_replace_what_it_sees) {
    hp_module *m = mixed_module();
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_tensor factors[] = {hp_number(c, 2), hp_number(c, 5), hp_number(c, 7), hp_number(c, 11)};
    int64_t ids[4];
    for (hp_hook_kind kind = HP_BEFORE_FORWARD; kind <= HP_AFTER_BACKWARD; kind++)
        hp_module_add_hook(c, m, kind, observer(&factors[kind]), &ids[kind]);
    run_mixed(m, x);
    ck_assert_str_eq(seen, "(3,1)2(18,1,1,12,6,1)4(1,-,-,-)4(105,-,7,-,-,-)2");
    EXPECT_VALUES(hp_tensor_grad(c, x), 2 * 3 * 5 * 7 * 11, 0);
    for (int i = 0; i < 4; i++)
        hp_module_remove_hook(c, m, ids[i]);
    ck_assert_int_eq(destructions, 4);
}

/* Takes a and b; gives e^a * b, and e^a. */
static hp_status scaled_exp(hp_ctx *context, void *payload, const hp_tensor *inputs,
                            int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    (void)payload;
    ck_assert(input_count == 2 && output_count == 2);
    outputs[1] = hp_exp(context, inputs[0]);
    outputs[0] = hp_mul(context, outputs[1], inputs[1]);
    ck_assert(!hp_tensor_requires_grad(context, outputs[0]));
    hp_custom_save(context, outputs[1]);
    return hp_custom_save(context, inputs[1]);
}

static hp_status scaled_exp_backward(hp_ctx *context, void *spoiled, const hp_tensor *inputs,
                                     int64_t input_count, hp_tensor *outputs,
                                     int64_t output_count) {
    enum { GRAD_PRODUCT, GRAD_EXP, EXP, B };
    ck_assert(input_count == 4 && output_count == 2);
    outputs[0] =
        hp_mul(context, inputs[EXP],
               hp_add(context, hp_mul(context, inputs[GRAD_PRODUCT], inputs[B]), inputs[GRAD_EXP]));
    outputs[1] =
        spoiled ? *(hp_tensor *)spoiled : hp_mul(context, inputs[GRAD_PRODUCT], inputs[EXP]);
    return HP_OK;
}

static hp_tensor apply_scaled_exp(hp_tensor a, hp_tensor b, hp_tensor *spoiled) {
    hp_custom_op custom = {sizeof custom,         .name = "scaled \"exp\"",
                           .forward = scaled_exp, .backward = scaled_exp_backward,
                           .payload = spoiled,    .destroy = count_destruction};
    hp_tensor outputs[2];
    hp_custom_apply(c, &custom, HP_TENSORS(a, b), outputs, 2);
    return outputs[0];
}

TEST(a_users_function_has_its_own_backward_and_a_second_derivative) {
    hp_scope_begin(c);
    hp_tensor a = leaf_of(NUMBERS(1));
    hp_tensor b = leaf_of(NUMBERS(3));
    hp_tensor y = apply_scaled_exp(a, b, NULL);
    ck_assert_ptr_nonnull(strstr(hp_graph_to_dot(c, &y, 1), "label=\"scaled \\\"exp\\\"\\n"));
    hp_tensor slope;
    hp_gradients(c, &y, 1,
                 &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true,
                                        .inputs = &a, .input_count = 1},
                 &slope);
    EXPECT_VALUES(slope, 3 * M_E);
    hp_backward(c, slope);
    EXPECT_VALUES(hp_tensor_grad(c, a), 3 * M_E);
    EXPECT_VALUES(hp_tensor_grad(c, b), M_E);
    ck_assert_int_eq(destructions, 0);
    hp_scope_end(c);
    ck_assert_int_eq(destructions, 1);
}

TEST(a_users_function_is_checked_like_any_op) {
    hp_tensor b = leaf_of(NUMBERS(3, 4));
    hp_tensor wrong = vector_of(NUMBERS(1, 2, 3));
    hp_backward(c, total(apply_scaled_exp(leaf_of(NUMBERS(1, 2)), b, &wrong)));
    EXPECT_ERROR(
        HP_ERROR_ARGUMENT,
        "backward of scaled \"exp\": the gradient for input 1 is [3], but that input is [2]");
    hp_tensor y = total(apply_scaled_exp(leaf_of(NUMBERS(1, 2)), b, NULL));
    hp_tensor_copy(c, b, hp_number(c, 0));
    hp_backward(c, y);
    EXPECT_ERROR(HP_ERROR_STATE, "its input 1, float32 [2], was changed in place");
    hp_custom_save(c, b);
    EXPECT_ERROR(HP_ERROR_STATE, "belongs in the forward");
}

TEST(anomaly_mode_names_the_op_and_module_that_made_the_first_nan) {
    hp_module *m;
    hp_activation_create(c, NULL, "root", hp_sqrt, &m);
    hp_exp(c, hp_call(c, m, NULL, vector_of(NUMBERS(-1))));
    EXPECT_OK();
    hp_ctx_set_detect_anomaly(c, true);
    hp_exp(c, hp_call(c, m, NULL, vector_of(NUMBERS(-1))));
    EXPECT_ERROR(HP_ERROR_NUMERIC, "root: sqrt: made the first NaN, in output 0");
    hp_backward(c, hp_mul(c, hp_call(c, m, NULL, hp_neg(c, leaf_of(NUMBERS(0)))), hp_number(c, 0)));
    EXPECT_ERROR(HP_ERROR_NUMERIC,
                 "root: backward of sqrt: made the first NaN, in the gradient for input 0");
    hp_tensor zero = leaf_of(NUMBERS(0));
    hp_backward(c, hp_sub(c, hp_sqrt(c, zero), hp_sqrt(c, zero)));
    EXPECT_ERROR(HP_ERROR_NUMERIC,
                 "backward of leaf: made the first NaN, in the sum of the gradients");
    hp_tensor spoiler = hp_number(c, NAN);
    hp_tensor_add_hook(c, zero, observer(&spoiler), NULL);
    hp_backward(c, zero);
    EXPECT_ERROR(HP_ERROR_NUMERIC, "made the first NaN, in the hooks' result");
    hp_exp(c, hp_number(c, NAN));
    EXPECT_ERROR(HP_ERROR_NUMERIC, "exp: input 0 has a NaN");
}

static void use_every_extension(void) {
    hp_module *m = mixed_module();
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_tensor outputs[4];
    hp_tensor_add_hook(c, x, observer(NULL), NULL);
    for (hp_hook_kind kind = HP_BEFORE_FORWARD; kind <= HP_AFTER_BACKWARD; kind++)
        hp_module_add_hook(c, m, kind, observer(NULL), NULL);
    hp_call_many(c, m, NULL, HP_TENSORS(apply_scaled_exp(x, x, NULL), x), outputs, 4);
    hp_tensor y = total(outputs[0]);
    hp_graph_to_dot(c, &y, 1);
    hp_backward_many(c, &y, 1,
                     &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true});
    hp_module_destroy(c, m);
}

TEST(failing_any_allocation_destroys_each_payload_once_and_leaks_nothing) {
    int runs = check_every_allocation(use_every_extension);
    ck_assert_int_eq(destructions, 6 * runs);
}
