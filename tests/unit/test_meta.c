/* Meta tensors, and models that get their memory later. */

#include "models/gpt2.h"
#include "optim/optimizer.h"

#include "support/blocks.h"

static const char *device_of(hp_module *m, const char *path) {
    return hp_tensor_device(c, hp_parameter(c, m, path));
}

static hp_module *make_tied(void) {
    hp_module *root;
    hp_module_create(c, NULL, NULL, NULL, NULL, &root);
    hp_embedding_create(c, root, "table", 3, 2, NULL, NULL);
    hp_init tied = {sizeof tied, .tied = hp_parameter(c, root, "table.weight")};
    hp_linear_create(
        c, root, "head", 2, 3,
        &(hp_layer_options){sizeof(hp_layer_options), .weight = &tied, .no_bias = true}, NULL);
    return root;
}

static hp_module *on_meta(hp_module *(*make)(void), bool include_buffers) {
    hp_init_on_device_begin(c, "meta", include_buffers);
    hp_module *made = make();
    hp_init_on_device_end(c);
    return made;
}

TEST(a_tied_table_built_on_meta_stays_one_parameter) {
    hp_module *model = on_meta(make_tied, false);
    hp_optimizer *optimizer;
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
    hp_module_to_empty(c, model, NULL, true);
    hp_tensor table = hp_parameter(c, model, "head.weight");
    hp_tensor_write(c, table, (float[]){1, 2, 3, 4, 5, 6}, HP_FLOAT32, 6);
    hp_tensor loss = total(hp_call(c, model, NULL, hp_arange(c, 0, 1)));
    hp_backward(c, loss);
    EXPECT_VALUES(loss, 33);
    EXPECT_VALUES(hp_tensor_grad(c, table), 10, 14, 1, 2, 1, 2);
    ck_assert(hp_module_parameter_count(c, model) == 1 && hp_tensor_count(c, table) == 6);
    hp_optimizer_step(c, optimizer, NULL);
    ck_assert_int_eq(optimizer->slot_count, 1);
    EXPECT_VALUES(hp_parameter(c, model, "table.weight"), 0.9, 1.9, 2.9, 3.9, 4.9, 5.9);
}

/* theta ^ (-2 i / head size) */
static hp_tensor rotary_frequencies(hp_ctx *context, hp_module *m, hp_tensor start) {
    hp_tensor places =
        hp_cast(context, hp_arange(context, 0, hp_tensor_count(context, start)), HP_FLOAT32);
    return hp_exp(context, hp_mul(context, places,
                                  hp_number(context, -log(*(double *)hp_module_settings(m)) / 2)));
}

static hp_tensor add_noise(hp_ctx *context, hp_module *m, hp_tensor start) {
    (void)m;
    return hp_add(context, start, hp_random_uniform(context, HP_FLOAT32, HP_INTS(4)));
}

static hp_module *make_rotary(void) {
    hp_module *root;
    hp_module_create(c, NULL, NULL, NULL,
                     &(hp_module_options){sizeof(hp_module_options), .settings = &(double){10000},
                                          .settings_size = sizeof(double)},
                     &root);
    hp_module_add_buffer(c, root, "frequencies", HP_INTS(2),
                         &(hp_init){sizeof(hp_init), .compute = rotary_frequencies});
    hp_module_add_parameter(
        c, root, "own", HP_INTS(4),
        &(hp_init){sizeof(hp_init), .kind = HP_INIT_NORMAL, .spread = 1, .compute = add_noise});
    hp_linear_create(c, root, "dense", 4, 4, NULL, NULL);
    return root;
}

/* The allocator gives these blocks out again. */
static void leave_nans_in_free_memory(void) {
    hp_scope_begin(c);
    for (int64_t count = 1; count < 100; count++)
        hp_full(c, NAN, HP_FLOAT32, HP_INTS(count));
    hp_scope_end(c);
}

static int count_two(void) {
    return 2;
}

TEST_EACH(computed_buffers_are_right_when_only_the_weights_are_loaded, count_two) {
    hp_module *model = on_meta(make_rotary, _i);
    ck_assert_str_eq(hp_tensor_device(c, hp_buffer(c, model, "frequencies")), _i ? "meta" : "cpu");
    leave_nans_in_free_memory();
    hp_module_to_empty(c, model, "cpu", true);
    for (int64_t i = 0; i < hp_module_parameter_count(c, model); i++)
        hp_tensor_copy(c, hp_module_parameter_at(c, model, i, NULL), hp_number(c, 1));
    EXPECT_VALUES(hp_buffer(c, model, "frequencies"), 1, 0.01);
}

static const gpt2_settings SMALL = {.vocab_size = 256,
                                    .max_position_embeddings = 16,
                                    .hidden_size = 24,
                                    .intermediate_size = 96,
                                    .layers = 2,
                                    .heads = 2,
                                    .tie_word_embeddings = true,
                                    .scale_attn_weights = true,
                                    .scale_attn_by_inverse_layer_idx = false,
                                    .layer_norm_epsilon = 1e-5,
                                    .init_std = 0.02,
                                    .embd_pdrop = 0.1,
                                    .attn_pdrop = 0.1,
                                    .resid_pdrop = 0.1};

static hp_module *make_gpt2(void) {
    hp_module *model;
    gpt2_create(c, &SMALL, &model);
    return model;
}

TEST_EACH(init_parameters_gives_the_bits_of_an_ordinary_init_whatever_came_between, count_two) {
    hp_module *(*make)(void) = _i ? make_gpt2 : make_rotary;
    hp_module *ordinary = make();
    hp_module *late = on_meta(make, true);
    hp_ctx_set_seed(c, 99);
    hp_tensor expected_draw = hp_random_normal(c, HP_FLOAT32, NULL, 0);
    hp_ctx_set_seed(c, 99);
    hp_module_to_empty(c, late, NULL, true);
    hp_module_init_parameters(c, late);
    for (int64_t i = 0; i < hp_module_parameter_count(c, ordinary); i++)
        EXPECT_SAME(hp_module_parameter_at(c, late, i, NULL),
                    hp_module_parameter_at(c, ordinary, i, NULL));
    EXPECT_SAME(hp_random_normal(c, HP_FLOAT32, NULL, 0), expected_draw);
}

BLOCK(count_hook) {
    count_call(payload);
    DONE;
}

TEST(a_parameter_keeps_its_name_flags_hooks_and_attributes) {
    int calls = 0;
    const char *path;
    hp_module *model = on_meta(make_rotary, false);
    hp_tensor own = hp_parameter(c, model, "own");
    hp_tensor_set_requires_grad(c, hp_parameter(c, model, "dense.bias"), false);
    hp_tensor_add_hook(c, own, CALLBACK(count_hook, &calls), NULL);
    hp_tensor_set_attribute(c, own, "decay", "yes");
    hp_tensor_set_attribute(c, own, "group", "norms");
    hp_tensor_set_attribute(c, own, "decay", "no");
    hp_module_to_empty(c, model, NULL, false);
    ck_assert_str_eq(device_of(model, "own"), "cpu");
    ck_assert_str_eq(device_of(model, "dense.bias"), "meta");
    hp_module_to_empty(c, model, NULL, true);
    hp_module_init_parameters(c, model);
    ck_assert(!hp_tensor_requires_grad(c, hp_module_parameter_at(c, model, 2, &path)));
    ck_assert_str_eq(path, "dense.bias");
    hp_backward(c, total(own));
    ck_assert_int_eq(calls, 1);
    ck_assert_str_eq(hp_tensor_attribute(c, own, "decay"), "no");
    hp_tensor_set_attribute(c, own, "decay", NULL);
    ck_assert(!hp_tensor_attribute(c, own, "decay"));
    ck_assert_str_eq(hp_tensor_attribute(c, own, "group"), "norms");
}

static const char *device_of_new_parameter(void) {
    return device_of(make_tied(), "table.weight");
}

static hp_tensor fail_inside_a_scope(hp_ctx *context, hp_module *m, hp_tensor x) {
    (void)m;
    hp_init_on_device_begin(context, "meta", true);
    hp_fail(context, HP_ERROR_USER, "gave up");
    return x;
}

TEST(scopes_nest_and_are_restored_after_an_error) {
    hp_init_on_device_begin(c, "meta", false);
    hp_init_on_device_begin(c, "cpu", false);
    ck_assert_str_eq(device_of_new_parameter(), "cpu");
    hp_init_on_device_end(c);
    hp_init_on_device_begin(c, "npu", false);
    hp_init_on_device_end(c);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no device \"npu\"; those available are cpu, meta");
    ck_assert_str_eq(device_of_new_parameter(), "meta");
    hp_init_on_device_end(c);
    hp_module *failing;
    hp_module_create(c, NULL, NULL, fail_inside_a_scope, NULL, &failing);
    hp_call(c, failing, NULL, hp_number(c, 1));
    EXPECT_ERROR(HP_ERROR_USER, "gave up");
    ck_assert_str_eq(device_of_new_parameter(), "cpu");
    hp_init_on_device_end(c);
    EXPECT_ERROR(HP_ERROR_STATE, "has no hp_init_on_device_begin");
    hp_module_to_empty(c, failing, "npu:0", true);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no device \"npu:0\"");
}

TEST(a_meta_tensor_reports_its_bytes_and_allocates_none) {
    int64_t before = bytes_in_use();
    hp_tensor logits = hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(64, 1024, 50257));
    ck_assert_int_eq(hp_tensor_bytes(c, logits), 13174571008);
    ck_assert_int_lt(bytes_in_use() - before, 16384);
    ck_assert_str_eq(hp_tensor_format(c, logits), "meta (float32 [64, 1024, 50257])");
    hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(1LL << 32, 1LL << 32));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "too large");
}

TEST(a_model_of_seven_billion_weights_runs_forward_and_backward_in_a_few_megabytes) {
    gpt2_settings large = {.vocab_size = 50257,
                           .max_position_embeddings = 2048,
                           .hidden_size = 4096,
                           .intermediate_size = 16384,
                           .layers = 34,
                           .heads = 32,
                           .tie_word_embeddings = true,
                           .scale_attn_weights = true,
                           .scale_attn_by_inverse_layer_idx = false,
                           .layer_norm_epsilon = 1e-5,
                           .init_std = 0.02,
                           .embd_pdrop = 0.1,
                           .attn_pdrop = 0.1,
                           .resid_pdrop = 0.1};
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    gpt2_create(c, &large, &model);
    hp_init_on_device_end(c);
    ck_assert_int_gt(c->memory.meta_bytes / sizeof(float), 7000000000);
    hp_tensor tokens = hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(8, 2048));
    hp_backward(c, hp_cross_entropy(c, hp_call(c, model, NULL, tokens), tokens, NULL));
    hp_tensor grad = hp_tensor_grad(c, hp_parameter(c, model, "transformer.h.0.mlp.c_fc.weight"));
    ck_assert_str_eq(hp_tensor_format(c, grad), "meta (float32 [4096, 16384])");
    ck_assert_int_lt(c->memory.peak_bytes, 4 * MIB);
}

TEST(reading_meta_data_is_an_error) {
    hp_tensor x =
        hp_add(c, hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(1)), vector_of(NUMBERS(1)));
    ck_assert(isnan(hp_tensor_item(c, x)));
    EXPECT_ERROR(HP_ERROR_STATE, "float32 [1] is on the meta device, and has no data");
    ck_assert(!hp_tensor_data(c, x));
    EXPECT_ERROR(HP_ERROR_STATE, "has no data");
    hp_tensor_copy(c, vector_of(NUMBERS(1)), x);
    EXPECT_ERROR(HP_ERROR_STATE, "has no data");
}

TEST(a_model_without_values_cannot_be_written_to_or_trained) {
    hp_module *model = on_meta(make_tied, true);
    hp_optimizer *optimizer;
    hp_sgd_create(c, model, 0.1, NULL, &optimizer);
    hp_tensor_copy(c, hp_parameter(c, model, "table.weight"), hp_number(c, 1));
    EXPECT_ERROR(HP_ERROR_STATE, "cannot write to a parameter or buffer on the meta device");
    hp_module_init_parameters(c, model);
    EXPECT_ERROR(HP_ERROR_STATE,
                 "table.weight is on the meta device, and has no data; call hp_module_to_empty");
    hp_backward(c, total(hp_call(c, model, NULL, hp_arange(c, 0, 1))));
    hp_optimizer_step(c, optimizer, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "table.weight is on the meta device");
    hp_module_to_empty(c, model, NULL, true);
    ck_assert(!hp_tensor_grad(c, hp_parameter(c, model, "table.weight")));
    hp_optimizer_step(c, optimizer, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "table.weight has no values since hp_module_to_empty");
}

static void build_late(void) {
    hp_module *model = on_meta(make_rotary, true);
    hp_tensor_set_attribute(c, hp_parameter(c, model, "own"), "group", "norms");
    hp_module_to_empty(c, model, NULL, true);
    hp_module_init_parameters(c, model);
    hp_module_destroy(c, model);
}

TEST(failing_any_allocation_is_an_error_and_leaks_nothing) {
    ck_assert_int_gt(check_every_allocation(build_late), 40);
}

TEST(a_gradient_on_meta_for_a_real_leaf_is_an_error) {
    hp_backward(c,
                hp_mul(c, leaf_of(NUMBERS(1)), hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(1))));
    EXPECT_ERROR(HP_ERROR_STATE, "the gradient of float32 [1] is on the meta device");
}

static hp_tensor meta_pair(void) {
    return hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(2));
}

TEST(a_real_buffer_is_not_updated_by_a_meta_tensor) {
    hp_tensor buffer = vector_of(NUMBERS(1, 2));
    hp_buffer_update(c, buffer, 0.5, meta_pair());
    EXPECT_ERROR(HP_ERROR_STATE, "is on the meta device");
    EXPECT_VALUES(buffer, 1, 2);
    hp_buffer_update(c, meta_pair(), 0.5, meta_pair());
    EXPECT_OK();
}

static hp_module *make_with_buffer(void) {
    hp_module *root;
    hp_module_create(c, NULL, NULL, NULL, NULL, &root);
    hp_module_add_buffer(c, root, "average", HP_INTS(2), NULL);
    return root;
}

TEST(a_buffer_on_meta_does_not_swallow_real_values) {
    hp_module *model = on_meta(make_with_buffer, true);
    hp_buffer_update(c, hp_buffer(c, model, "average"), 0.5, vector_of(NUMBERS(1, 2)));
    EXPECT_ERROR(HP_ERROR_STATE, "average is on the meta device");
}

TEST(a_real_batch_norm_gives_shapes_for_an_input_on_meta) {
    hp_batch_norm_options options = {.size = sizeof options,
                                     .running_mean = vector_of(NUMBERS(1, 2)),
                                     .running_var = vector_of(NUMBERS(3, 4)),
                                     .training = true};
    hp_tensor x = hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(3, 2));
    ck_assert_str_eq(hp_tensor_device(c, hp_batch_norm(c, x, NULL, NULL, &options)), "meta");
    EXPECT_VALUES(options.running_mean, 1, 2);
}

TEST(a_real_tensor_takes_no_gradient_on_meta) {
    hp_tensor_set_grad(c, leaf_of(NUMBERS(1, 2)), meta_pair());
    EXPECT_ERROR(HP_ERROR_STATE, "is on the meta device");
}

static hp_module *make_linear(void) {
    hp_module *layer;
    hp_linear_create(c, NULL, NULL, 2, 2, NULL, &layer);
    return layer;
}

static hp_tensor loss_on_meta(hp_ctx *context, void *payload, int64_t step, int64_t index,
                              int64_t *targets) {
    (void)context;
    (void)step;
    (void)index;
    *targets = 1;
    return total(hp_call(c, payload, NULL, meta_pair()));
}

static hp_tensor compute_on_meta(hp_ctx *context, hp_module *m, hp_tensor start) {
    (void)context;
    (void)m;
    (void)start;
    return meta_pair();
}

TEST(no_call_that_needs_values_takes_a_meta_tensor) {
    hp_tensor_copy(c, vector_of(NUMBERS(1, 2)), meta_pair());
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
    hp_tensor_data(c, meta_pair());
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
    hp_module_add_buffer(c, make_linear(), "table", HP_INTS(2),
                         &(hp_init){.size = sizeof(hp_init), .compute = compute_on_meta});
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
    hp_tensor doubled = hp_mul(c, leaf_of(NUMBERS(1, 2)), hp_number(c, 2));
    hp_backward_many(c, &doubled, 1,
                     &(hp_backward_options){.size = sizeof(hp_backward_options),
                                            .gradients = (hp_tensor[]){meta_pair()}});
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
}

TEST(a_loss_on_meta_is_neither_evaluated_nor_trained_on) {
    hp_module *model = make_linear();
    hp_job_join(c, NULL);
    hp_module_evaluate(c, model, loss_on_meta, model, 1, &(hp_evaluation){sizeof(hp_evaluation)});
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_sgd_create(c, model, 0.1, NULL, &optimizer);
    hp_trainer_create(c, optimizer, loss_on_meta, model, NULL, &trainer);
    hp_trainer_step(c, trainer, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
}

TEST(a_model_on_meta_is_not_stepped) {
    hp_module *model = on_meta(make_linear, true);
    hp_optimizer *optimizer;
    hp_sgd_create(c, model, 0.1, NULL, &optimizer);
    hp_tensor_set_grad(c, hp_parameter(c, model, "bias"), vector_of(NUMBERS(1, 2)));
    hp_optimizer_step(c, optimizer, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "meta device");
}
