/* One awkward model under every plan, against the same model trained by hp_backward in one process.
 * It has weights that are tied, shared by all blocks, passed to them, frozen, unused, scalar and
 * float64; a branch that only some micro-batches take; blocks of several inputs; a residual outside
 * them; and a buffer. */
#include <stdlib.h>

#include "mesh/mesh.h"
#include "runtime/random.h"

enum { VOCABULARY = 11, WIDTH = 8, BLOCKS = 6, BATCH = 2, MICRO_BATCHES = 7, STEPS = 2 };

static hp_module *model;
static int hook_calls;

BLOCK(run_block) {
    hp_module *m = payload;
    hp_tensor parts[2];
    hp_split(c, hp_call(c, m, "up", hp_call(c, m, "norm", in[0])), -1, NULL, parts, 2);
    hp_tensor y = hp_call(c, m, "down", hp_mul(c, hp_tanh(c, parts[0]), parts[1]));
    y = hp_mul(c, hp_add(c, y, hp_mul(c, in[1], in[3])), hp_parameter(c, model, "gain"));
    out[0] = hp_mul(c, hp_dropout(c, y, 0.25), in[2]);
    hp_buffer_update(c, hp_buffer(c, m, "seen"), 0.5, hp_mean(c, out[0], NULL, 0, false));
    DONE;
}

static hp_tensor run_model(hp_ctx *context, hp_module *m, hp_tensor tokens) {
    (void)context;
    hp_tensor x = hp_call(c, m, "table", tokens);
    if (hp_tensor_size(c, tokens, 1) % 2 == 1)
        x = hp_mul(c, x, hp_cast(c, hp_parameter(c, m, "rare.w"), HP_FLOAT32));
    hp_tensor early = hp_sin(c, x);
    hp_tensor gain = hp_parameter(c, m, "gain");
    hp_tensor mask =
        hp_cast(c, hp_unsqueeze(c, hp_gt(c, tokens, hp_integer(c, 0)), -1), HP_FLOAT32);
    for (int i = 0; i < BLOCKS; i++) {
        hp_tensor y;
        hp_call_many(c, m, phrase_format("blocks.%d", i).text, HP_TENSORS(x, early, mask, gain), &y,
                     1);
        x = hp_dropout(c, hp_add(c, x, y), 0.1);
    }
    if (hp_tensor_size(c, tokens, 1) < 5)
        x = hp_mul(c, x, hp_cast(c, hp_parameter(c, m, "rare.w"), HP_FLOAT32));
    return hp_call(c, m, "head", x);
}

static hp_tensor draw_tokens(int64_t length) {
    hp_tensor uniform = hp_random_uniform(c, HP_FLOAT32, HP_INTS(BATCH, length));
    return hp_cast(c, hp_mul(c, uniform, hp_number(c, VOCABULARY - 1)), HP_INT64);
}

static hp_tensor summed_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)payload;
    hp_tensor tokens = draw_tokens(3 + (step + index) % 3);
    *targets = hp_tensor_count(context, tokens);
    return hp_cross_entropy(c, hp_call(c, model, NULL, tokens), tokens,
                            &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

static void add_block(hp_module *parent, int depth) {
    hp_module *m;
    hp_module_create(c, parent, phrase_format("%d", depth).text, NULL,
                     &(hp_module_options){sizeof(hp_module_options), .forward_many = run_block},
                     &m);
    hp_layer_norm_create(c, m, "norm", WIDTH, NULL, NULL);
    hp_linear_create(c, m, "up", WIDTH, 2 * 5, NULL, NULL);
    hp_linear_create(c, m, "down", 5, WIDTH, NULL, NULL);
    hp_module_add_parameter(c, m, "unused", HP_INTS(1, 3),
                            &(hp_init){sizeof(hp_init), .center = 1});
    hp_module_add_buffer(c, m, "seen", NULL, 0, NULL);
}

/* The head is made first, though it runs last. */
static void build(const char *where) {
    hp_module *part;
    hp_init_on_device_begin(c, where, true);
    hp_module_create(c, NULL, NULL, run_model, NULL, &model);
    hp_module_add_parameter(c, model, "gain", NULL, 0, &(hp_init){sizeof(hp_init), .center = 0.5});
    hp_linear_create(c, model, "head", WIDTH, VOCABULARY, NULL, NULL);
    hp_init tied = {sizeof tied, .tied = hp_parameter(c, model, "head.weight")};
    hp_embedding_create(c, model, "table", VOCABULARY, WIDTH,
                        &(hp_layer_options){sizeof(hp_layer_options), .weight = &tied}, NULL);
    hp_module_create(c, model, "rare", NULL, NULL, &part);
    hp_module_add_parameter(c, part, "w", HP_INTS(WIDTH),
                            &(hp_init){sizeof(hp_init), .center = 1, .dtype = HP_FLOAT64});
    hp_module_create(c, model, "blocks", NULL, NULL, &part);
    for (int depth = 0; depth < BLOCKS; depth++)
        add_block(part, depth);
    hp_init_on_device_end(c);
    hp_tensor_set_requires_grad(c, hp_parameter(c, model, "blocks.1.up.weight"), false);
    hp_parallel_split(c, model, "table", HP_SPLIT_VOCABULARY, NULL);
    hp_parallel_split(c, model, "head", HP_SPLIT_COLUMNS, NULL);
    hp_parallel_split(c, model, "*.up", HP_SPLIT_COLUMNS,
                      &(hp_parallel_split_options){sizeof(hp_parallel_split_options), .blocks = 2});
    hp_parallel_split(c, model, "*.down", HP_SPLIT_ROWS, NULL);
}

static hp_optimizer *make_optimizer(void) {
    hp_optimizer *optimizer;
    hp_sgd_create(c, model, 0.5,
                  &(hp_optimizer_options){sizeof(hp_optimizer_options), .clip = 0.5,
                                          .weight_decay = 0.1, .momentum = 0.5},
                  &optimizer);
    return optimizer;
}

/* A model's outcome: every parameter and buffer, and the output for one input. */
static hp_tensor summarize(bool is_planned) {
    hp_tensor parts[100];
    int count = 0;
    for (int64_t i = 0; i < hp_module_parameter_count(c, model); i++) {
        const char *path;
        hp_tensor own = hp_module_parameter_at(c, model, i, &path);
        parts[count++] =
            hp_reshape(c, is_planned ? hp_parallel_gather(c, model, path) : own, HP_INTS(-1));
    }
    for (int64_t i = 0; i < hp_module_buffer_count(c, model); i++)
        parts[count++] = hp_reshape(c, hp_module_buffer_at(c, model, i, NULL), HP_INTS(1));
    hp_tensor all = hp_cat(c, parts, count, 0);
    random_enter_stream(c, 0, 0);
    hp_tensor logits = hp_dtensor_to_full(c, hp_call(c, model, NULL, draw_tokens(3)));
    return hp_detach(c, hp_cat(c, HP_TENSORS(all, hp_reshape(c, logits, HP_INTS(-1))), 0));
}

static hp_tensor train_alone(void) {
    build("cpu");
    hp_optimizer *optimizer = make_optimizer();
    for (int step = 0; step < STEPS; step++) {
        hp_tensor sum = hp_number(c, 0);
        int64_t all_targets = 0;
        for (int index = 0; index < MICRO_BATCHES; index++) {
            int64_t targets;
            random_enter_stream(c, step, index);
            sum = hp_add(c, sum, summed_loss(c, NULL, step, index, &targets));
            all_targets += targets;
        }
        hp_backward(c, hp_div(c, sum, hp_integer(c, all_targets)));
        hp_optimizer_step(c, optimizer, NULL);
    }
    return summarize(false);
}

typedef struct way {
    const char *axes;
    int64_t zero;
    hp_pipeline_schedule schedule;
} way;

enum { ON_META = 1, RECOMPUTED = 2, BY_SEQUENCE = 4, VARIATIONS = 8 };

static void apply(way how) {
    hp_parallel_plan plan = {
        sizeof plan,          .mesh = mesh_of(how.axes), .zero = how.zero,
        .blocks = "blocks.*", .schedule = how.schedule,  .example = summed_loss};
    hp_parallel_apply(c, model, &plan);
}

static hp_trainer *make_trainer(hp_summed_loss loss) {
    hp_trainer *trainer;
    hp_trainer_create(
        c, make_optimizer(), loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = MICRO_BATCHES},
        &trainer);
    return trainer;
}

static hp_tensor train(way how, int variation, double *evaluated) {
    build(variation & ON_META ? "meta" : "cpu");
    if (variation & BY_SEQUENCE)
        hp_parallel_split(c, model, "*.norm", HP_SPLIT_SEQUENCE, NULL);
    if (variation & RECOMPUTED)
        hp_recompute_wrap(c, model, "blocks.*", NULL);
    apply(how);
    hp_module_to_empty(c, model, NULL, true);
    if (variation & ON_META)
        hp_module_init_parameters(c, model);
    hp_trainer *trainer = make_trainer(summed_loss);
    hp_evaluation measured = {sizeof measured};
    for (int step = 0; step < STEPS; step++) {
        hp_trainer_step(c, trainer, NULL);
        hp_module_evaluate(c, model, summed_loss, NULL, 5, &measured);
    }
    hp_trainer_finish(c, trainer, NULL);
    *evaluated = measured.loss;
    hp_tensor summary = summarize(true);
    ck_assert_msg(hp_check(c) == HP_OK, "%s, ZeRO %d, variation %d: %s", how.axes, (int)how.zero,
                  variation, hp_error(c));
    return summary;
}

static const way WAYS[] = {
    {"dp=2", 1},
    {"dp=2", 2},
    {"dp=2", 3},
    {"tp=2"},
    {"pp=2"},
    {"pp=2", 0, HP_PIPELINE_GPIPE},
    {"pp=2", 0, HP_PIPELINE_INTERLEAVED},
    {"dp=3", 1},
    {"dp=3", 2},
    {"dp=3", 3},
    {"tp=3"},
    {"pp=3"},
    {"pp=3", 0, HP_PIPELINE_INTERLEAVED},
    {"dp=4", 3},
    {"dp=2,shard=2", 1},
    {"shard=2,dp=2", 3},
    {"dp=2,tp=2"},
    {"dp=2,tp=2", 1},
    {"tp=2,dp=2", 2},
    {"shard=2,tp=2", 3},
    {"pp=2,dp=2"},
    {"pp=2,dp=2", 1, HP_PIPELINE_GPIPE},
    {"dp=2,pp=2", 2},
    {"pp=2,shard=2", 3, HP_PIPELINE_INTERLEAVED},
    {"pp=2,tp=2"},
};

static bool fits_job(way how) {
    return hp_mesh_size(c, hp_mesh_imagine(c, how.axes, 0), NULL) == hp_job_size(c);
}

static int on_a_line(void) {
    return on_two() || on_three() || on_four();
}

TEST_EACH(every_plan_trains_as_one_process_does_and_without_tp_to_the_bit, on_a_line) {
    hp_tensor alone = train_alone();
    double plain_loss;
    hp_tensor plain =
        train((way){.axes = phrase_format("dp=%d", (int)hp_job_size(c)).text}, 0, &plain_loss);
    ck_assert_double_lt(relative_error(plain, alone, 1), 1e-5);
    for (const way *how = WAYS; how < WAYS + COUNT_OF(WAYS); how++) {
        bool rounds_otherwise = strstr(how->axes, "tp") != NULL;
        int variations = rounds_otherwise ? VARIATIONS : BY_SEQUENCE;
        bool takes_one = getenv("THINNING");
        for (int variation = takes_one ? variations - 1 : 0;
             fits_job(*how) && variation < variations; variation++) {
            double loss;
            double error = relative_error(train(*how, variation, &loss), plain, 1);
            double allowed = rounds_otherwise ? 1e-5 : 0;
            ck_assert_msg(error <= allowed && fabs(loss - plain_loss) <= allowed,
                          "%s, ZeRO %d, variation %d: off by %g and %g", how->axes, (int)how->zero,
                          variation, error, loss - plain_loss);
        }
    }
}

BLOCK(count_whole_gradients) {
    hook_calls += hp_tensor_count(c, in[0]) == 5 * WIDTH && !hp_tensor_layout(c, in[0]);
    DONE;
}

TEST_EACH(a_hook_on_a_sharded_parameter_sees_each_micro_batchs_whole_gradient, on_two) {
    build("cpu");
    apply((way){.axes = "dp=2", .zero = 3});
    hp_tensor_add_hook(c, hp_parameter(c, model, "blocks.2.down.weight"),
                       CALLBACK(count_whole_gradients), NULL);
    hp_trainer_step(c, make_trainer(summed_loss), NULL);
    ck_assert_int_eq(hook_calls, hp_mesh_coordinate(c, mesh_of("dp=2"), "dp") == 0 ? 4 : 3);
}

TEST_EACH(a_write_between_steps_reaches_the_gathered_copies, on_two) {
    build("cpu");
    apply((way){.axes = "dp=2", .zero = 2});
    hp_call(c, model, NULL, draw_tokens(2));
    hp_tensor_copy(c, hp_parameter(c, model, "head.weight"), hp_number(c, 0));
    hp_tensor_copy(c, hp_parameter(c, model, "head.bias"), hp_number(c, 3));
    EXPECT_SAME(hp_call(c, model, NULL, draw_tokens(2)),
                hp_full(c, 3, HP_FLOAT32, HP_INTS(BATCH, 2, VOCABULARY)));
}

TEST_EACH(a_sharded_model_refuses_the_ways_that_would_train_it_wrongly, on_two) {
    build("cpu");
    apply((way){.axes = "dp=2", .zero = 3});
    ck_assert(!hp_tensor_requires_grad(c, hp_call(c, model, NULL, draw_tokens(2))));
    hp_optimizer_step(c, make_optimizer(), NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "trains only with hp_trainer_step");
    hp_module_add_parameter(c, model, "late", HP_INTS(2), NULL);
    make_trainer(summed_loss);
    EXPECT_ERROR(HP_ERROR_STATE, "has gained parameters since hp_parallel_apply");
}

static hp_tensor loss_with_a_shortcut(hp_ctx *context, void *payload, int64_t step, int64_t index,
                                      int64_t *targets) {
    hp_tensor early = total(hp_parameter(c, model, "table.weight"));
    return hp_add(c, early, summed_loss(context, payload, step, index, targets));
}

/* For a test that fails its job, and so needs one of its own. */
static int in_a_job_to_fail(void) {
    return strcmp(mesh_axes, "doomed=2") == 0;
}

TEST_EACH(a_value_that_goes_round_a_stage_boundary_is_an_error, in_a_job_to_fail) {
    build("cpu");
    apply((way){.axes = "pp=2"});
    hp_trainer_step(c, make_trainer(loss_with_a_shortcut), NULL);
    ck_assert_msg(strstr(hp_error(c), "stage 1 needs something from an earlier stage"), "%s",
                  hp_error(c));
    hp_error_clear(c);
}
