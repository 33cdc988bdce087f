/* Modules with DTensors: hooks, meta init, optimizers and the registry. */
#include "mesh/mesh.h"

BLOCK(scale_both) {
    out[0] = hp_mul(c, hp_dtensor_redistribute(c, in[0], layout("()")), hp_number(c, 2));
    out[0] = hp_dtensor_redistribute(c, out[0], layout("(None, x)"));
    if (out_count > 1)
        out[1] = hp_mul(c, in[1], hp_number(c, 3));
    DONE;
}

/* The first slot must have the payload's layout, and any second one must be plain. */
BLOCK(check_and_double) {
    ck_assert_ptr_eq(hp_tensor_layout(c, in[0]), payload);
    ck_assert(out_count < 2 || !in[1] || !hp_tensor_layout(c, in[1]));
    out[0] = hp_add(c, in[0], in[0]);
    DONE;
}

static int one_output_and_two(void) {
    return 2;
}

TEST_EACH(backward_hooks_get_each_slot_in_its_own_layout, one_output_and_two) {
    hp_module *m;
    hp_module_create(c, NULL, NULL, NULL,
                     &(hp_module_options){sizeof(hp_module_options), .forward_many = scale_both},
                     &m);
    hp_module_add_hook(c, m, HP_BEFORE_BACKWARD,
                       CALLBACK(check_and_double, (void *)layout("(None, x)")), NULL);
    hp_module_add_hook(c, m, HP_AFTER_BACKWARD, CALLBACK(check_and_double, (void *)layout("(x)")),
                       NULL);
    hp_tensor inputs[] = {spread(counting(HP_INTS(1, 3)), layout("(x)")), leaf_of(NUMBERS(1))};
    hp_tensor_set_requires_grad(c, inputs[0], true);
    hp_tensor y[2];
    hp_call_many(c, m, NULL, inputs, 2, y, _i + 1);
    hp_tensor loss = hp_dtensor_to_full(c, total(y[0]));
    hp_backward(c, _i == 0 ? loss : hp_add(c, loss, total(y[1])));
    EXPECT_VALUES(hp_tensor_grad(c, inputs[0]), 8, 8, 8);
    if (_i == 1)
        EXPECT_VALUES(hp_tensor_grad(c, inputs[1]), 3);
    hp_module_destroy(c, m);
}

static hp_module *build_model(const char *where, int64_t width) {
    hp_module *model;
    hp_ctx_set_seed(c, 7);
    hp_init_on_device_begin(c, where, true);
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_linear_create(c, model, "up", 5, width, NULL, NULL);
    hp_layer_norm_create(c, model, "norm", width, NULL, NULL);
    hp_activation_create(c, model, "gelu", hp_gelu, NULL);
    hp_linear_create(c, model, "down", width, 3, NULL, NULL);
    hp_init_on_device_end(c);
    return model;
}

static hp_module *build_sharded(const char *weights, int64_t width) {
    hp_module *model = build_model("meta", width);
    hp_module_distribute(c, model, "*", layout("()"));
    hp_module_distribute(c, model, "[ud]*.weight", layout(weights));
    hp_module_to_empty(c, model, "cpu", true);
    hp_module_init_parameters(c, model);
    return model;
}

static void expect_same_weights(hp_module *ours, hp_module *plain, double tolerance) {
    for (int64_t i = 0; i < hp_module_parameter_count(c, plain); i++)
        ck_assert_double_le(relative_error(hp_module_parameter_at(c, ours, i, NULL),
                                           hp_module_parameter_at(c, plain, i, NULL), 1),
                            tolerance);
}

TEST(a_sharded_meta_model_starts_with_the_same_bits) {
    static const char *const TEXTS[] = {"(x)", "(None, x)"};
    hp_module *plain = build_model("cpu", 7);
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        hp_module *sharded = build_sharded(TEXTS[i], 7);
        expect_same_weights(sharded, plain, 0);
        hp_module_destroy(c, sharded);
    }
    hp_module_destroy(c, plain);
}

TEST_EACH(it_never_holds_a_whole_weight, on_four) {
    enum { WIDTH = 1 << 16, WHOLE_BYTES = 5 * WIDTH * 4 };
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    hp_linear_create(c, NULL, "wide", 5, WIDTH, NULL, &model);
    hp_init_on_device_end(c);
    hp_ctx_reset_peak(c);
    int64_t before = bytes_in_use();
    hp_module_distribute(c, model, "*", layout("(x)"));
    hp_module_to_empty(c, model, "cpu", true);
    hp_module_init_parameters(c, model);
    ck_assert_int_ge(bytes_in_use() - before, WHOLE_BYTES / 4);
    ck_assert_int_lt((int64_t)c->memory.peak_bytes - before, WHOLE_BYTES);
    hp_module_destroy(c, model);
}

/* Trains for some steps, and returns the last norm of the gradients. */
static double train(hp_module *model, hp_tensor x) {
    hp_optimizer *optimizer;
    hp_optimizer_options options = {sizeof options, .clip = 0.5, .weight_decay = 0.1};
    hp_adamw_create(c, model, 0.01, &options, &optimizer);
    double norm = 0;
    for (int step = 0; step < 3; step++) {
        hp_tensor y = hp_call(c, model, NULL, x);
        hp_module_clear_grads(c, model);
        hp_backward(c, total(hp_mul(c, y, y)));
        hp_optimizer_step(c, optimizer, &norm);
    }
    hp_optimizer_destroy(c, optimizer);
    return norm;
}

TEST(a_sharded_model_trains_as_the_plain_one_does) {
    hp_module *plain = build_model("cpu", 7);
    hp_module *sharded = build_sharded(mesh->axis_count > 1 ? "(None, y)" : "(x)", 7);
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(5, 5));
    double norm = train(plain, x);
    ck_assert_double_eq_tol(train(sharded, spread(x, layout("(x)"))), norm, 1e-5 * norm);
    expect_same_weights(sharded, plain, 1e-5);
    hp_module_destroy(c, sharded);
    hp_module_destroy(c, plain);
}

static double backward_through_gpt2(hp_module *model, hp_tensor tokens) {
    hp_tensor loss = hp_cross_entropy(c, hp_call(c, model, NULL, tokens), tokens, NULL);
    hp_backward(c, loss);
    return hp_tensor_item(c, loss);
}

static const hp_layout *draw_whole_layout(hp_tensor t) {
    layout_list all = layouts_for(hp_detach(c, t));
    return layout_of_gradient(c, all.items[draw_below(all.count)]);
}

static int a_few_draws(void) {
    return 4;
}

TEST_EACH(gpt2_gives_the_same_loss_and_gradients_under_drawn_layouts, a_few_draws) {
    hp_module *models[2];
    for (int i = 0; i < 2; i++) {
        hp_ctx_set_seed(c, 3);
        hp_model_create(c, GOLDENS "/gpt2", NULL, &models[i]);
    }
    const char *path;
    for (int64_t i = 0; i < hp_module_parameter_count(c, models[0]); i++) {
        hp_tensor weight = hp_module_parameter_at(c, models[0], i, &path);
        hp_module_distribute(c, models[1], path, draw_whole_layout(weight));
    }
    hp_tensor tokens = hp_reshape(c, hp_arange(c, 0, 21), HP_INTS(3, 7));
    double loss = backward_through_gpt2(models[0], tokens);
    hp_tensor sharded = spread(tokens, draw_whole_layout(tokens));
    ck_assert_double_eq_tol(backward_through_gpt2(models[1], sharded), loss, 1e-5);
    for (int64_t i = 0; i < hp_module_parameter_count(c, models[0]); i++) {
        hp_tensor plain = hp_tensor_grad(c, hp_module_parameter_at(c, models[0], i, &path));
        double error =
            relative_error(hp_tensor_grad(c, hp_parameter(c, models[1], path)), plain, 1e-4);
        ck_assert_msg(error < 1e-4, "%s is off by %g", path, error);
    }
    hp_module_destroy(c, models[1]);
    hp_module_destroy(c, models[0]);
}

TEST(a_pattern_that_matches_nothing_is_an_error) {
    hp_module *model = build_model("meta", 7);
    hp_module_distribute(c, model, "blocks.*", layout("(x)"));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "\"blocks.*\" matches none");
    hp_module_destroy(c, model);
}

static hp_registry_entry look_up(const char *name) {
    hp_registry_entry entry = {sizeof entry};
    hp_registry_find(c, name, &entry);
    EXPECT_OK();
    return entry;
}

TEST_EACH(the_registry_has_the_latest_layout_and_knows_who_holds_a_slice, on_two_by_two) {
    ck_assert_int_eq(look_up("table").version, 0);
    hp_tensor t = spread(counting(HP_INTS(5, 6)), layout("(x, y)"));
    for (int again = 0; again < 2; again++)
        hp_registry_publish(c, "table", t);
    hp_registry_entry entry = look_up("table");
    ck_assert(entry.version == 1 && entry.layout == layout("(x, y)") && entry.shape[1] == 6);
    int64_t holders[4];
    ck_assert_int_eq(hp_registry_holders(c, "table", (int64_t[]){2, 3}, HP_INTS(4, 6), holders,
                                         COUNT_OF(holders)),
                     2);
    ck_assert(holders[0] == 1 && holders[1] == 3);
    hp_comm_barrier(c, NULL);

    hp_registry_publish(c, "table", hp_dtensor_redistribute(c, t, layout("(x)")));
    ck_assert_int_eq(look_up("table").version, 2);
    ck_assert_int_eq(hp_registry_holders(c, "table", (int64_t[]){3, 0}, HP_INTS(4, 1), holders,
                                         COUNT_OF(holders)),
                     2);
    ck_assert(holders[0] == 2 && holders[1] == 3);
    hp_registry_holders(c, "chair", (int64_t[]){0}, HP_INTS(1), holders, COUNT_OF(holders));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "chair");
}
