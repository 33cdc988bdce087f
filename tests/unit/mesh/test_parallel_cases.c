/* Small cases of parallel training whose answers are worked out by hand. */
#include <xxhash.h>

#include "mesh/mesh.h"

static hp_module *model;

static void add_weight(hp_module *m, const char *name, const double *values, int64_t count) {
    hp_module_add_parameter(c, m, name, &count, 1, NULL);
    hp_tensor_write(c, hp_parameter(c, m, name), values, HP_FLOAT64, count);
}

static hp_tensor weight(const char *path) {
    return hp_parameter(c, model, path);
}

static hp_tensor gathered(const char *path) {
    return hp_parallel_gather(c, model, path);
}

static void apply(const char *axes, int64_t zero, hp_summed_loss example) {
    hp_parallel_plan plan = {sizeof plan, .mesh = mesh_of(axes), .zero = zero,
                             .blocks = example ? "block*" : NULL, .example = example};
    hp_parallel_apply(c, model, &plan);
}

static hp_trainer *make_trainer(hp_summed_loss loss, int64_t micro_batches, double decay) {
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_sgd_create(c, model, 0.1,
                  &(hp_optimizer_options){sizeof(hp_optimizer_options), .weight_decay = decay},
                  &optimizer);
    hp_trainer_create(
        c, optimizer, loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = micro_batches},
        &trainer);
    return trainer;
}

static hp_step_report take_step(hp_trainer *trainer) {
    hp_step_report report = {sizeof report};
    hp_trainer_step(c, trainer, &report);
    EXPECT_OK();
    return report;
}

#define LOSS(name)                                                 \
    static hp_tensor name(__attribute__((unused)) hp_ctx *context, \
                          __attribute__((unused)) void *payload,   \
                          __attribute__((unused)) int64_t step,    \
                          __attribute__((unused)) int64_t index, int64_t *targets)

static int each_level_on_two(void) {
    return 4 * on_two();
}

static int each_level_on_two_or_three(void) {
    return 4 * (on_two() || on_three());
}

static phrase all_on_dp(void) {
    return phrase_format("dp=%d", (int)hp_job_size(c));
}

LOSS(loss_of_three_four_twelve) {
    *targets = 1;
    hp_tensor sharded = total(hp_mul(
        c, weight("pair.weight"), hp_tensor_from(c, (float[]){3, 4}, HP_FLOAT32, HP_INTS(2, 1))));
    return hp_add(c, sharded, hp_mul(c, weight("one"), hp_number(c, 12)));
}

static int on_two_or_four(void) {
    return 2 * on_two() + 3 * on_four();
}

TEST_EACH(the_norm_counts_a_sharded_and_a_replicated_gradient_once_each, on_two_or_four) {
    const char *const *meshes = on_two()
                                    ? (const char *[]){"tp=2", "shard=2"}
                                    : (const char *[]){"dp=2,tp=2", "dp=2,shard=2", "shard=2,tp=2"};
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_linear_create(c, model, "pair", 1, 2,
                     &(hp_layer_options){sizeof(hp_layer_options), .no_bias = true}, NULL);
    hp_module_add_parameter(c, model, "one", NULL, 0, NULL);
    hp_parallel_split(c, model, "pair", HP_SPLIT_COLUMNS, NULL);
    apply(meshes[_i], _i > 0 ? 3 : 0, NULL);
    ck_assert_double_eq(take_step(make_trainer(loss_of_three_four_twelve, 4, 0)).grad_norm, 13);
}

LOSS(two_a_or_four_b) {
    *targets = 1;
    return hp_mul(c, weight(index == 0 ? "a.w" : "b.w"), hp_number(c, index == 0 ? 2 : 4));
}

TEST_EACH(ranks_that_use_different_parameters_do_not_hang_and_an_unused_one_is_left_alone,
          each_level_on_two) {
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    for (const char *name = "abc"; *name; name++) {
        hp_module *child;
        hp_module_create(c, model, (char[]){*name, 0}, NULL, NULL, &child);
        add_weight(child, "w", NUMBERS(1));
    }
    apply("dp=2", _i, NULL);
    take_step(make_trainer(two_a_or_four_b, 2, 1));
    EXPECT_VALUES(gathered("a.w"), 1 - 0.1 * (1 + 1));
    EXPECT_VALUES(gathered("b.w"), 1 - 0.1 * (2 + 1));
    EXPECT_VALUES(gathered("c.w"), 1);
}

/* The loss of the samples 1 to 5, two at a time, four in a step. */
LOSS(pairs_of_five) {
    int64_t first = 1 + 4 * step + 2 * index;
    hp_tensor samples = hp_arange(c, min_i64(first, 6), min_i64(first + 2, 6));
    *targets = hp_tensor_count(c, samples);
    return total(hp_mul(c, weight("w"), samples));
}

TEST_EACH(a_rank_without_samples_adds_nothing_to_a_step_or_an_evaluation, each_level_on_two) {
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    add_weight(model, "w", NUMBERS(1));
    apply("dp=2", _i, NULL);
    hp_evaluation measured = {sizeof measured};
    hp_module_evaluate(c, model, pairs_of_five, NULL, 3, &measured);
    ck_assert(measured.targets == 5 && measured.loss == 3);
    hp_trainer *trainer = make_trainer(pairs_of_five, 2, 0);
    ck_assert_double_eq(take_step(trainer).grad_norm, 2.5);
    ck_assert_double_eq(take_step(trainer).grad_norm, 5);
}

LOSS(four_then_three_ones_then_masked) {
    static const double TOKENS[][3] = {{4}, {1, 1, 1}, {0}};
    *targets = (int64_t[]){1, 3, 0}[index];
    return total(hp_mul(c, weight("w"), vector_of(TOKENS[index], 3)));
}

TEST_EACH(the_mean_is_over_tokens_however_the_micro_batches_are_assigned,
          each_level_on_two_or_three) {
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    add_weight(model, "w", NUMBERS(1));
    apply(all_on_dp().text, _i, NULL);
    hp_step_report report = take_step(make_trainer(four_then_three_ones_then_masked, 3, 0));
    ck_assert(report.loss == 1.75 && report.grad_norm == 1.75);
}

static hp_tensor as_it_is(hp_ctx *context, hp_tensor x) {
    return hp_clone(context, x);
}

LOSS(table_times_its_first_row) {
    *targets = 1;
    return total(hp_call(c, model, NULL, hp_full(c, 0, HP_INT64, HP_INTS(1))));
}

static int each_way_to_tie(void) {
    return 5 * on_two();
}

TEST_EACH(a_tied_table_gets_both_gradients_in_every_copy, each_way_to_tie) {
    static const char *const MESHES[] = {"pp=2", "dp=2", "dp=2", "dp=2", "tp=2"};
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_embedding_create(c, model, "table", 3, 2, NULL, NULL);
    hp_tensor_write(c, weight("table.weight"), (float[]){1, 2, 3, 4, 5, 6}, HP_FLOAT32, 6);
    hp_activation_create(c, model, "block0", as_it_is, NULL);
    hp_activation_create(c, model, "block1", as_it_is, NULL);
    hp_init tied = {sizeof tied, .tied = weight("table.weight")};
    hp_linear_create(
        c, model, "head", 2, 3,
        &(hp_layer_options){sizeof(hp_layer_options), .weight = &tied, .no_bias = true}, NULL);
    hp_parallel_split(c, model, "table", HP_SPLIT_VOCABULARY, NULL);
    hp_parallel_split(c, model, "head", HP_SPLIT_COLUMNS, NULL);
    apply(MESHES[_i], _i % 4, table_times_its_first_row);
    ck_assert_double_eq(take_step(make_trainer(table_times_its_first_row, 2, 0)).loss, 33);
    hp_tensor expected =
        hp_reshape(c, vector_of(NUMBERS(0, 0.6, 2.9, 3.8, 4.9, 5.8)), HP_INTS(3, 2));
    ck_assert_double_lt(relative_error(gathered("head.weight"), expected, 1), 1e-7);
}

TEST_EACH(a_row_parallel_layer_adds_its_bias_once, on_two) {
    hp_linear_create(c, NULL, NULL, 2, 1, NULL, &model);
    hp_tensor_write(c, weight("weight"), (float[]){3, 4}, HP_FLOAT32, 2);
    hp_tensor_write(c, weight("bias"), (float[]){10}, HP_FLOAT32, 1);
    hp_parallel_split(c, model, NULL, HP_SPLIT_ROWS, NULL);
    apply("tp=2", 0, NULL);
    ck_assert_int_eq(hp_tensor_count(c, local_of(weight("weight"))), 1);
    EXPECT_VALUES(hp_call(c, model, NULL, vector_of(NUMBERS(1, 2))), 21);
}

TEST_EACH(a_fused_qkv_is_split_by_heads_and_gathered_in_its_own_order, on_two) {
    hp_linear_create(c, NULL, NULL, 1, 12,
                     &(hp_layer_options){sizeof(hp_layer_options), .transposed = true}, &model);
    hp_tensor_copy(c, weight("weight"), counting(HP_INTS(1, 12)));
    hp_parallel_split(
        c, model, NULL, HP_SPLIT_COLUMNS,
        &(hp_parallel_split_options){sizeof(hp_parallel_split_options), .blocks = 3, .heads = 2});
    apply("tp=2", 0, NULL);
    if (hp_mesh_coordinate(c, mesh_of("tp=2"), "tp") == 0)
        EXPECT_VALUES(local_of(weight("weight")), 0, 1, 4, 5, 8, 9);
    else
        EXPECT_VALUES(local_of(weight("weight")), 2, 3, 6, 7, 10, 11);
    EXPECT_SAME(gathered("weight"), counting(HP_INTS(1, 12)));
}

static hp_tensor scale(hp_ctx *context, hp_module *m, hp_tensor x) {
    return hp_mul(context, x, hp_parameter(context, m, "w"));
}

BLOCK(call_b) {
    out[0] = hp_call(c, model, "b", in[0]);
    DONE;
}

BLOCK(call_a_b_c) {
    out[0] = hp_call(c, model, "c", recomputed(call_b, NULL, hp_call(c, model, "a", in[0])));
    DONE;
}

LOSS(nested_product_twice) {
    *targets = 1;
    hp_tensor once = recomputed(call_a_b_c, NULL, weight("x.w"));
    return hp_add(c, once, recomputed(call_a_b_c, NULL, weight("x.w")));
}

TEST_EACH(a_sharded_weight_in_a_nested_block_that_is_called_twice_gets_both_gradients, on_two) {
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    for (int i = 0; i < 4; i++) {
        hp_module *child;
        hp_module_create(c, model, (char[]){"xabc"[i], 0}, scale, NULL, &child);
        add_weight(child, "w", &(double[]){2, 3, 5, 7}[i], 1);
    }
    apply("shard=2", 3, NULL);
    take_step(make_trainer(nested_product_twice, 2, 0));
    EXPECT_VALUES(gathered("a.w"), 3 - 0.1 * 2 * 70);
    EXPECT_VALUES(gathered("b.w"), 5 - 0.1 * 2 * 42);
    EXPECT_VALUES(gathered("c.w"), 7 - 0.1 * 2 * 30);
    EXPECT_VALUES(gathered("x.w"), 2 - 0.1 * 2 * 105);
}

TEST_EACH(the_logits_of_a_sharded_vocabulary_are_not_gathered_for_the_loss, on_two) {
    hp_tensor whole =
        hp_reshape(c, vector_of(NUMBERS(0, 0, -INFINITY, 1000, 1, 1000)), HP_INTS(2, 3));
    hp_tensor logits = spread(whole, layout("(None, x)"));
    hp_tensor_set_requires_grad(c, logits, true);
    hp_tensor targets = hp_dtensor_replicate_like(
        c, hp_tensor_from(c, (int64_t[]){1, 2}, HP_INT64, HP_INTS(2)), logits);
    char log[1024] = "";
    FILE *stream = fmemopen(log, sizeof log, "w");
    hp_dtensor_set_debug_log(c, stream);
    hp_tensor loss = hp_cross_entropy(c, logits, targets, NULL);
    hp_backward(c, loss);
    hp_dtensor_set_debug_log(c, NULL);
    fclose(stream);
    ck_assert_msg(strstr(log, "the softmax totals") && !strstr(log, "[2, 3]"), "%s", log);
    EXPECT_VALUES(loss, M_LN2);
    EXPECT_VALUES(hp_tensor_grad(c, logits), 0.25, -0.25, 0, 0.25, 0, -0.25);
}

/* Two blocks that each multiply by their own weight, 2 and 3, and by a second input. */
static hp_tensor old_handle;

BLOCK(double_gradient) {
    out[0] = hp_add(c, in[0], in[0]);
    DONE;
}

BLOCK(scale_twice) {
    if (hp_tensor_requires_grad(c, in[0]))
        hp_tensor_add_hook(c, in[0], CALLBACK(double_gradient), NULL);
    out[0] = hp_mul(c, scale(c, payload, in[0]), in[1]);
    hp_buffer_update(c, hp_buffer(c, payload, "calls"), 1, hp_number(c, 1));
    DONE;
}

static hp_tensor run_two_blocks(hp_ctx *context, hp_module *m, hp_tensor x) {
    hp_tensor factor = hp_parameter(context, m, "factor");
    hp_tensor y;
    hp_call_many(c, m, "block0", HP_TENSORS(x, factor), &y, 1);
    hp_call_many(c, m, "block1", HP_TENSORS(y, factor), &x, 1);
    return hp_mul(c, x, old_handle);
}

LOSS(two_blocks_of_one) {
    *targets = 1;
    return total(hp_call(c, model, NULL, hp_full(c, 1, HP_FLOAT32, HP_INTS(2))));
}

static void build_two_blocks(const char *axes, int64_t zero) {
    hp_module_create(c, NULL, NULL, run_two_blocks, NULL, &model);
    add_weight(model, "factor", NUMBERS(5, 5));
    add_weight(model, "last", NUMBERS(7, 7));
    old_handle = weight("last");
    for (int i = 0; i < 2; i++) {
        hp_module *block;
        hp_module_create(
            c, model, phrase_format("block%d", i).text, NULL,
            &(hp_module_options){sizeof(hp_module_options), .forward_many = scale_twice}, &block);
        add_weight(block, "w", (double[]){2 + i, 2 + i}, 2);
        hp_module_add_buffer(c, block, "calls", NULL, 0, NULL);
    }
    apply(axes, zero, two_blocks_of_one);
}

static int each_plan_for_two_blocks(void) {
    return 5 * on_two() + 4 * on_four();
}

TEST_EACH(
    an_old_handle_a_weight_as_an_input_and_a_hook_at_a_stage_boundary_give_the_plain_gradients,
    each_plan_for_two_blocks) {
    build_two_blocks(on_four() ? "pp=2,dp=2" : _i < 4 ? "dp=2" : "pp=2", _i % 4);
    take_step(make_trainer(two_blocks_of_one, 4, 0));
    double by_last = 7 - 0.1 * 150;
    double by_factor = 5 - 0.1 * (210 + 2 * 210);
    EXPECT_VALUES(gathered("last"), by_last, by_last);
    EXPECT_VALUES(gathered("factor"), by_factor, by_factor);
    EXPECT_VALUES(gathered("block0.w"), 2 - 0.1 * 2 * 525, 2 - 0.1 * 2 * 525);
}

TEST_EACH(a_write_by_one_owner_reaches_the_others_copies, each_level_on_two) {
    build_two_blocks("dp=2", max_i64(_i, 1));
    hp_call(c, model, NULL, hp_number(c, 1));
    if (hp_mesh_coordinate(c, mesh_of("dp=2"), "dp") == 1)
        hp_tensor_copy(c, local_of(weight("last")), hp_number(c, 1));
    EXPECT_VALUES(hp_call(c, model, NULL, hp_number(c, 1)), 1050, 150);
}

TEST_EACH(every_stage_may_write_a_weight_and_a_call_leaves_the_buffers_equal, on_two) {
    build_two_blocks("pp=2", 0);
    hp_tensor_copy(c, weight("last"), hp_number(c, 1));
    EXPECT_VALUES(hp_call(c, model, NULL, hp_full(c, 1, HP_FLOAT32, HP_INTS(2))), 150, 150);
    EXPECT_VALUES(hp_buffer(c, model, "block0.calls"), 0);
    EXPECT_VALUES(hp_buffer(c, model, "block1.calls"), 0);
}

static hp_status multiply(hp_ctx *context, void *payload, const hp_tensor *in, int64_t input_count,
                          hp_tensor *out, int64_t output_count) {
    (void)payload;
    (void)input_count;
    (void)output_count;
    out[0] = hp_mul(context, in[0], in[1]);
    return HP_OK;
}

static hp_tensor scale_by_own_op(hp_ctx *context, hp_module *m, hp_tensor x) {
    hp_tensor y;
    hp_custom_op op = {sizeof op, .name = "scale", .forward = multiply, .backward = multiply,
                       .sharding = "i,i->i"};
    hp_custom_apply(context, &op, HP_TENSORS(hp_parameter(context, m, "w"), x), &y, 1);
    return y;
}

TEST_EACH(under_tp_a_users_rule_takes_a_plain_input_for_replicated, on_two) {
    hp_module_create(c, NULL, NULL, scale_by_own_op, NULL, &model);
    add_weight(model, "w", NUMBERS(2, 3));
    hp_module_distribute(c, model, "w", hp_layout_parse(c, mesh_of("tp=2"), "(tp)"));
    apply("tp=2", 0, NULL);
    EXPECT_VALUES(hp_call(c, model, NULL, vector_of(NUMBERS(5, 7))), 10, 21);
}

LOSS(nothing_to_learn) {
    *targets = 1;
    return hp_number(c, 0);
}

TEST_EACH(a_large_table_is_hashed_without_being_gathered, on_two) {
    enum { ROWS = 300001, WIDTH = 32 };
    hp_embedding_create(c, NULL, NULL, ROWS, WIDTH, NULL, &model);
    hp_scope_begin(c);
    hp_tensor table = weight("weight");
    int64_t bytes = hp_tensor_bytes(c, table);
    uint64_t expected = XXH3_64bits(hp_tensor_data(c, table), (size_t)bytes);
    hp_scope_end(c);
    hp_parallel_split(c, model, NULL, HP_SPLIT_VOCABULARY, NULL);
    apply("tp=2", 0, NULL);
    hp_trainer *trainer = make_trainer(nothing_to_learn, 1, 0);
    hp_memory_usage usage = {sizeof usage};
    hp_run_report run = {sizeof run};
    hp_ctx_reset_peak(c);
    hp_trainer_finish(c, trainer, &run);
    hp_ctx_memory(c, &usage);
    ck_assert_uint_eq(run.weights_hash, expected);
    ck_assert_int_lt(usage.peak_bytes - usage.bytes, bytes / 4);
}
