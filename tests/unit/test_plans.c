/* What can be known of a parallel plan without workers: its schedule, its stage partition, its
 * costs, and whether it can work. */
#include "models/gpt2.h"
#include "parallel/pipeline/partition.h"
#include "parallel/pipeline/schedule.h"
#include "support/blocks.h"

static phrase spell(const pipeline_schedule *schedule, int worker) {
    phrase text = {""};
    for (int64_t i = 0; i < schedule->count; i++) {
        pipeline_action a = pipeline_schedule_actions(schedule, worker)[i];
        text_append(text.text, sizeof text.text, "%s%c%d", i > 0 ? " " : "",
                    (a.is_backward ? 'a' : 'A') + a.stage, a.round);
    }
    return text;
}

static pipeline_schedule_spec training_spec(hp_pipeline_schedule kind, int workers, int stages,
                                            int64_t rounds) {
    return (pipeline_schedule_spec){.schedule = kind,
                                    .workers = workers,
                                    .stages = stages,
                                    .rounds = rounds,
                                    .has_backward = true};
}

static void expect_list(pipeline_schedule_spec wanted, int worker, const char *expected) {
    pipeline_schedule schedule;
    pipeline_schedule_make(c, &schedule, &wanted);
    phrase found = spell(&schedule, worker);
    ck_assert_str_eq(found.text, expected);
    pipeline_schedule_destroy(c, &schedule);
}

/* A letter is a stage, and a small one its backward. */
TEST(the_schedules_are_those_of_their_papers) {
    expect_list(training_spec(HP_PIPELINE_GPIPE, 2, 2, 3), 1, "B0 B1 B2 b0 b1 b2");
    expect_list(training_spec(HP_PIPELINE_1F1B, 3, 3, 4), 0, "A0 A1 A2 a0 A3 a1 a2 a3");
    expect_list(training_spec(HP_PIPELINE_1F1B, 3, 3, 4), 2, "C0 c0 C1 c1 C2 c2 C3 c3");
    expect_list(training_spec(HP_PIPELINE_INTERLEAVED, 2, 4, 4), 1,
                "B0 B1 D0 d0 D1 d1 B2 b0 B3 b1 D2 d2 D3 d3 b2 b3");
}

TEST(no_schedule_deadlocks_for_any_count_of_micro_batches) {
    for (int workers = 1; workers <= 8; workers++) {
        for (int variant = 0; variant < 5 * 2; variant++) {
            int chunks = variant / 2 < 2 ? 1 : variant / 2;
            pipeline_schedule_spec wanted = {.schedule =
                                                 chunks > 1 ? HP_PIPELINE_INTERLEAVED : variant / 2,
                                             .workers = workers,
                                             .stages = chunks * workers,
                                             .has_backward = variant % 2};
            for (wanted.rounds = 0; wanted.rounds < 20; wanted.rounds++) {
                pipeline_schedule schedule;
                ck_assert_msg(pipeline_schedule_make(c, &schedule, &wanted), "%s", hp_error(c));
                pipeline_schedule_destroy(c, &schedule);
            }
        }
    }
}

TEST(a_schedule_that_would_deadlock_is_refused) {
    pipeline_action waits_for_a_backward[] = {{.round = 0, .stage = 0},
                                              {.round = 0, .stage = 0, .is_backward = true},
                                              {.round = 1, .stage = 0},
                                              {.round = 1, .stage = 0, .is_backward = true},
                                              {.round = 0, .stage = 1},
                                              {.round = 1, .stage = 1},
                                              {.round = 0, .stage = 1, .is_backward = true},
                                              {.round = 1, .stage = 1, .is_backward = true}};
    pipeline_schedule_check(
        c, &(pipeline_schedule){
               .workers = 2, .stages = 2, .count = 4, .actions = waits_for_a_backward});
    EXPECT_ERROR(HP_ERROR_STATE, "stage 0 could never run the backward of its micro-batch 0");

    pipeline_action receives_out_of_order[] = {{.round = 0, .stage = 0}, {.round = 1, .stage = 0},
                                               {.round = 0, .stage = 2}, {.round = 1, .stage = 2},
                                               {.round = 0, .stage = 1}, {.round = 0, .stage = 3},
                                               {.round = 1, .stage = 1}, {.round = 1, .stage = 3}};
    pipeline_schedule_check(
        c, &(pipeline_schedule){
               .workers = 2, .stages = 4, .count = 4, .actions = receives_out_of_order});
    EXPECT_ERROR(HP_ERROR_STATE, "would deadlock");
}

static double sum_of(const double *costs, int64_t first, int64_t end) {
    return first < end ? costs[first] + sum_of(costs, first + 1, end) : 0;
}

static double best_by_trying_all(const double *costs, int64_t count, int stages) {
    double best = stages == 1 ? sum_of(costs, 0, count) : INFINITY;
    for (int64_t last = stages - 1; stages > 1 && last < count; last++)
        best = fmin(best,
                    fmax(sum_of(costs, last, count), best_by_trying_all(costs, last, stages - 1)));
    return best;
}

TEST(no_other_partition_has_a_cheaper_costliest_stage) {
    for (int trial = 0; trial < 500; trial++) {
        double costs[10];
        int64_t firsts[11];
        int64_t count = 1 + draw_below(10);
        int stages = 1 + (int)draw_below(count);
        for (int64_t i = 0; i < count; i++)
            costs[i] = (double)draw_below(trial % 2 ? 4 : 1000);
        partition_balance(costs, count, stages, firsts);
        firsts[stages] = count;
        double costliest = 0;
        for (int stage = 0; stage < stages; stage++) {
            ck_assert_int_lt(firsts[stage], firsts[stage + 1]);
            costliest = fmax(costliest, sum_of(costs, firsts[stage], firsts[stage + 1]));
        }
        ck_assert_int_eq(firsts[0], 0);
        ck_assert_double_eq(costliest, best_by_trying_all(costs, count, stages));
    }
}

enum { BATCH = 2, LENGTH = 32, WIDTH = 64, LAYERS = 8 };
static hp_module *model;

static hp_tensor summed_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)payload;
    *targets = BATCH * LENGTH;
    hp_tensor tokens = hp_full(context, (double)(step + index), HP_INT64, HP_INTS(BATCH, LENGTH));
    return hp_cross_entropy(context, hp_call(context, model, NULL, tokens), tokens,
                            &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

static hp_parallel_plan build(const char *axes, int64_t rank, int64_t vocabulary) {
    gpt2_settings settings = {.vocab_size = vocabulary,
                              .max_position_embeddings = LENGTH,
                              .hidden_size = WIDTH,
                              .intermediate_size = 4 * WIDTH,
                              .layers = LAYERS,
                              .heads = 4,
                              .tie_word_embeddings = true,
                              .scale_attn_weights = true,
                              .layer_norm_epsilon = 1e-5,
                              .init_std = 0.02};
    hp_init_on_device_begin(c, "meta", true);
    gpt2_create(c, &settings, &model);
    hp_init_on_device_end(c);
    gpt2_split(c, &settings, model);
    return (hp_parallel_plan){sizeof(hp_parallel_plan), .mesh = hp_mesh_imagine(c, axes, rank),
                              .blocks = "transformer.h.*", .example = summed_loss};
}

static hp_memory_estimate estimate_of(hp_parallel_plan plan, int64_t micro_batches) {
    hp_training_plan training = {sizeof training, .loss = summed_loss,
                                 .micro_batches = micro_batches};
    hp_memory_estimate estimate = {sizeof estimate};
    hp_parallel_apply(c, model, &plan);
    hp_adamw_create(c, model, 0.1, NULL, &training.optimizer);
    hp_training_estimate_memory(c, &training, &estimate);
    hp_optimizer_destroy(c, training.optimizer);
    return estimate;
}

/* A block has 12 * WIDTH^2 weights in its matrices, so the larger head costs about four blocks. */
TEST(a_costly_head_leaves_the_last_stage_fewer_blocks) {
    estimate_of(build("pp=2", 0, 8), 1);
    ck_assert_str_eq(hp_parallel_describe(c, model), "pp=2, 1F1B over stages of 4+4 blocks");
    estimate_of(build("pp=2", 0, 4 * 12 * WIDTH), 1);
    ck_assert_str_eq(hp_parallel_describe(c, model), "pp=2, 1F1B over stages of 6+2 blocks");
}

#define EXPECT_RATIO(a, b, expected) \
    ck_assert_double_eq_tol((double)(a) / (double)(b), expected, 0.02)

TEST(each_level_of_zero_divides_one_more_thing) {
    hp_memory_estimate plain = estimate_of(build("dp=4", 1, 256), 4);
    EXPECT_RATIO(plain.traffic, plain.weights, 2 * 0.75);
    for (int zero = 1; zero <= 3; zero++) {
        hp_parallel_plan plan = build("dp=4", 1, 256);
        plan.zero = zero;
        hp_memory_estimate sharded = estimate_of(plan, 4);
        EXPECT_RATIO(sharded.optimizer, plain.optimizer, 0.25);
        EXPECT_RATIO(sharded.gradients, plain.gradients, zero >= 2 ? 0.25 : 1);
        EXPECT_RATIO(sharded.weights, plain.weights, zero == 3 ? 0.25 : 1);
    }
}

TEST(gpipe_holds_every_micro_batch_and_1f1b_only_as_many_as_there_are_stages) {
    hp_parallel_plan plan = build("pp=2", 0, 8);
    int64_t with_two = estimate_of(plan, 2).activations;
    EXPECT_RATIO(estimate_of(build("pp=2", 0, 8), 16).activations, with_two, 1);
    plan = build("pp=2", 0, 8);
    plan.schedule = HP_PIPELINE_GPIPE;
    hp_memory_estimate all = estimate_of(plan, 16);
    ck_assert_int_gt(all.activations, 7 * with_two);
    EXPECT_RATIO(all.traffic, sizeof(float) * 16 * (BATCH * LENGTH + 8) * WIDTH, 1);
}

TEST(tensor_parallelism_never_holds_all_the_logits) {
    enum { VOCABULARY = 100001 };
    int64_t logits = (int64_t)sizeof(float) * BATCH * LENGTH * VOCABULARY;
    hp_memory_estimate split = estimate_of(build("tp=4", 0, VOCABULARY), 1);
    ck_assert_int_lt(split.activations, logits);
    ck_assert_int_lt(split.traffic, logits / 20);
}

static void expect_refusal(hp_parallel_plan plan, const char *message) {
    hp_parallel_apply(c, model, &plan);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, message);
}

TEST(a_plan_that_cannot_work_is_refused_with_the_numbers) {
    expect_refusal(build("tp=3", 0, 8), "c_attn has 4 heads, which tp=3 does not divide");
    expect_refusal(build("pp=9", 0, 8), "pp=9 makes 9 stages, but the model has only 8 blocks");
    expect_refusal(build("dp=2,ep=2", 0, 8), "but not ep");
    hp_parallel_plan plan = build("dp=2,tp=2", 0, 8);
    plan.mesh = hp_mesh_select(c, plan.mesh, "tp");
    expect_refusal(plan, "has 2 places, but a plan needs all 4 workers");
    plan = build("dp=2", 0, 8);
    plan.blocks = "layers.*";
    expect_refusal(plan, "\"layers.*\" matches none of the modules");
    plan = build("pp=2", 0, 8);
    plan.example = NULL;
    expect_refusal(plan, "needs `blocks` and an `example`");
    plan = build("tp=2", 0, 8);
    hp_parallel_split(c, model, "lm_head", HP_SPLIT_ROWS, NULL);
    expect_refusal(plan,
                   "lm_head.weight cannot be split as (None, \"tp\"), since it is, or is tied to");
    hp_parallel_split(c, model, "*.attn", HP_SPLIT_ROWS, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "transformer.h.0.attn is not a linear layer");
}

TEST(a_model_on_an_imagined_mesh_does_not_run) {
    hp_parallel_plan plan = build("dp=2", 0, 8);
    plan.zero = 3;
    hp_parallel_apply(c, model, &plan);
    hp_module_to_empty(c, model, NULL, true);
    hp_module_init_parameters(c, model);
    summed_loss(c, NULL, 0, 0, &(int64_t){0});
    EXPECT_ERROR(HP_ERROR_STATE, "can only be planned for");
}

static hp_mesh *everything;

static void plan_and_estimate(void) {
    gpt2_settings settings = {.vocab_size = 5,
                              .max_position_embeddings = LENGTH,
                              .hidden_size = 4,
                              .intermediate_size = 4,
                              .layers = 2,
                              .heads = 2,
                              .tie_word_embeddings = true,
                              .scale_attn_weights = true,
                              .layer_norm_epsilon = 1e-5,
                              .init_std = 0.02};
    hp_init_on_device_begin(c, "meta", true);
    gpt2_create(c, &settings, &model);
    hp_init_on_device_end(c);
    gpt2_split(c, &settings, model);
    estimate_of((hp_parallel_plan){sizeof(hp_parallel_plan), .mesh = everything, .zero = 3,
                                   .blocks = "transformer.h.*", .example = summed_loss},
                2);
    hp_module_destroy(c, model);
}

TEST(failing_any_allocation_of_planning_is_an_error_and_leaks_nothing) {
    everything = hp_mesh_imagine(c, "pp=2,shard=2,tp=2", 0);
    ck_assert_int_gt(check_every_allocation(plan_and_estimate), 500);
}
