/* The recompute wrapper, on modules and on functions. */
#include "support/blocks.h"

static int forwards;

static hp_tensor block_forward(hp_ctx *context, hp_module *m, hp_tensor x) {
    forwards++;
    return hp_tanh(context, hp_call(context, m, "dense", x));
}

static hp_module *make_model(void) {
    hp_module *root;
    hp_module *blocks;
    hp_module *block;
    hp_module_create(c, NULL, "net", NULL, NULL, &root);
    hp_module_create(c, root, "blocks", NULL, NULL, &blocks);
    for (int i = 0; i < 3; i++) {
        hp_module_create(c, blocks, phrase_format("%d", i).text, block_forward, NULL, &block);
        hp_linear_create(c, block, "dense", 4, 4, NULL, NULL);
    }
    return root;
}

/* The first weight's gradient. */
static hp_tensor differentiate(hp_module *model) {
    forwards = 0;
    hp_backward(c, total(hp_call(c, model, NULL, vector_of(NUMBERS(1, 2, 3, 4)))));
    return take_grad(hp_parameter(c, model, "blocks.0.dense.weight"));
}

BLOCK(count_hook) {
    count_call(payload);
    DONE;
}

TEST(wrapping_by_pattern_changes_no_name_hook_or_bit) {
    int hooks = 0;
    const char *path;
    hp_module *model = make_model();
    hp_module_add_hook(c, hp_module_child(c, model, "blocks.1"), HP_AFTER_FORWARD,
                       CALLBACK(count_hook, &hooks), NULL);
    hp_tensor expected = differentiate(model);
    hp_recompute_wrap(c, model, "blocks.*", NULL);
    EXPECT_SAME(differentiate(model), expected);
    ck_assert(forwards == 6 && hooks == 2);
    ck_assert_int_eq(hp_module_parameter_count(c, model), 6);
    hp_module_parameter_at(c, model, 5, &path);
    ck_assert_str_eq(path, "net.blocks.2.dense.bias");
    hp_module_unwrap(c, model, "*.[01]");
    EXPECT_SAME(differentiate(model), expected);
    ck_assert_int_eq(forwards, 4);
}

TEST(a_pattern_that_matches_nothing_is_refused_with_an_example) {
    int destroyed = 0;
    hp_recompute_wrap(
        c, make_model(), "layers.*",
        &(hp_wrapper_options){sizeof(hp_wrapper_options),
                              .recompute = POLICY(hp_policy_save_costly, &destroyed, count_call)});
    EXPECT_ERROR(HP_ERROR_ARGUMENT,
                 "\"layers.*\" matches none of the modules, such as blocks.1.dense");
    ck_assert_int_eq(destroyed, 1);
}

typedef struct every_other {
    int destroyed;
    int calls;
} every_other;

static hp_status recompute_every_other(hp_ctx *context, void *options, const hp_callback *block,
                                       const hp_tensor *in, int64_t in_count, hp_tensor *out,
                                       int64_t out_count) {
    ck_assert(in_count == 1 && hp_tensor_count(c, in[0]) == 4);
    if (((every_other *)options)->calls++ % 2 == 0)
        return hp_recompute(context, block, in, in_count, out, out_count, NULL);
    return block->function(context, block->payload, in, in_count, out, out_count);
}

TEST(a_users_wrapper_function_gets_its_options_and_the_arguments_on_every_forward) {
    every_other options = {0};
    hp_module *model = make_model();
    hp_tensor expected = differentiate(model);
    hp_recompute_wrap(c, model, "blocks.*",
                      &(hp_wrapper_options){sizeof(hp_wrapper_options), .recompute = NULL,
                                            .function = recompute_every_other, .payload = &options,
                                            .destroy = count_call});
    EXPECT_SAME(differentiate(model), expected);
    ck_assert(options.calls == 3 && forwards == 5);
    EXPECT_SAME(differentiate(model), expected);
    ck_assert(options.calls == 6 && forwards == 4 && options.destroyed == 0);
    hp_module_destroy(c, model);
    ck_assert_int_eq(options.destroyed, 1);
}

BLOCK(counted_square) {
    forwards++;
    out[0] = hp_mul(c, in[0], in[0]);
    DONE;
}

TEST(a_function_is_wrapped_in_place_and_its_payload_lasts_until_backward) {
    int destroyed = 0;
    hp_callback f = {sizeof f, .function = counted_square, .payload = &destroyed,
                     .destroy = count_call};
    hp_recompute_wrap_function(c, &f, NULL);
    hp_swap_wrap_function(c, &f);
    hp_tensor x = leaf_of(NUMBERS(3));
    hp_tensor y;
    f.function(c, f.payload, &x, 1, &y, 1);
    f.destroy(f.payload);
    ck_assert_int_eq(destroyed, 0);
    hp_backward(c, y);
    EXPECT_VALUES(hp_tensor_grad(c, x), 6);
    ck_assert(forwards == 2 && destroyed == 1);
}

TEST(a_wrapper_with_both_a_function_and_options_is_refused) {
    int destroyed = 0;
    hp_callback f = {sizeof f, .function = counted_square, .payload = &destroyed,
                     .destroy = count_call};
    hp_recompute_wrap_function(c, &f,
                               &(hp_wrapper_options){sizeof(hp_wrapper_options),
                                                     .recompute = POLICY(NULL),
                                                     .function = recompute_every_other,
                                                     .payload = &destroyed, .destroy = count_call});
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "not both");
    ck_assert(destroyed == 2 && !f.function && !f.destroy);
}
