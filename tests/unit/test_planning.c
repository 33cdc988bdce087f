/* Memory estimates against what the allocator then sees, and plans for a budget. */
#include "models/gpt2.h"
#include "runtime/arena_sketch.h"
#include "support/blocks.h"

enum { LAYERS = 4, BATCH = 4, LENGTH = 64 };
static const char BLOCKS[] = "transformer.h.*";
static hp_module *model;

static hp_tensor summed_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)payload;
    *targets = BATCH * LENGTH;
    hp_tensor tokens = hp_full(context, (double)(step + index), HP_INT64, HP_INTS(BATCH, LENGTH));
    return total(
        hp_cross_entropy(context, hp_call(context, model, NULL, tokens), tokens,
                         &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_NONE}));
}

static hp_training_plan plan_on_meta(void) {
    static const gpt2_settings SETTINGS = {.vocab_size = 256,
                                           .max_position_embeddings = LENGTH,
                                           .hidden_size = 128,
                                           .intermediate_size = 512,
                                           .layers = LAYERS,
                                           .heads = 2,
                                           .tie_word_embeddings = true,
                                           .scale_attn_weights = true,
                                           .layer_norm_epsilon = 1e-5,
                                           .init_std = 0.02,
                                           .embd_pdrop = 0.1,
                                           .attn_pdrop = 0.1,
                                           .resid_pdrop = 0.1};
    hp_training_plan plan = {sizeof plan, .loss = summed_loss, .micro_batches = 3};
    hp_init_on_device_begin(c, "meta", true);
    gpt2_create(c, &SETTINGS, &model);
    hp_init_on_device_end(c);
    hp_adamw_create(c, model, 0.1, NULL, &plan.optimizer);
    if (!c->comm->job)
        hp_job_join(c, NULL);
    return plan;
}

static hp_memory_estimate estimate_of(const hp_training_plan *plan) {
    hp_memory_estimate estimate = {sizeof estimate};
    hp_training_estimate_memory(c, plan, &estimate);
    return estimate;
}

static void wrap(const char *pattern, hp_policy policy) {
    hp_recompute_wrap(
        c, model, pattern,
        &(hp_wrapper_options){sizeof(hp_wrapper_options), .recompute = POLICY(policy)});
}

enum { PLAIN, SELECTIVE, FULL, SWAP, FULL_AND_SWAP, BFLOAT16, WAYS };

static int count_ways(void) {
    return WAYS;
}

TEST_EACH(the_estimate_is_within_two_percent_of_the_allocators_peak, count_ways) {
    hp_training_plan plan = plan_on_meta();
    if (_i == SELECTIVE || _i == FULL || _i == FULL_AND_SWAP)
        wrap(BLOCKS, _i == SELECTIVE ? hp_policy_save_costly : NULL);
    if (_i == SWAP || _i == FULL_AND_SWAP)
        hp_swap_wrap(c, model, BLOCKS);
    hp_module_set_precision(c, model, _i == BFLOAT16 ? HP_BFLOAT16 : HP_FLOAT32);
    hp_memory_estimate estimate = estimate_of(&plan);
    hp_trainer *trainer;
    hp_module_to_empty(c, model, NULL, true);
    hp_module_init_parameters(c, model);
    hp_trainer_create(
        c, plan.optimizer, summed_loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = plan.micro_batches},
        &trainer);
    hp_trainer_step(c, trainer, NULL);
    EXPECT_OK();
    ck_assert_double_eq_tol(
        (double)(estimate.total - estimate.program) / (double)c->memory.peak_bytes, 1, 0.02);
    ck_assert_double_eq_tol((double)estimate_of(&plan).activations / (double)estimate.activations,
                            1, 0.01);
}

TEST(a_plan_for_a_gpu_leaves_the_host_only_the_program_and_what_is_swapped) {
    hp_training_plan plan = plan_on_meta();
    estimate_of(&plan); /* the first also counts what the context keeps for later calls */
    hp_memory_estimate on_cpu = estimate_of(&plan);
    plan.assumes_gpu = true;
    hp_memory_estimate on_gpu = estimate_of(&plan);
    hp_swap_wrap(c, model, BLOCKS);
    hp_memory_estimate swapping = estimate_of(&plan);
    EXPECT_OK();
    ck_assert_int_eq(on_cpu.device_total, 0);
    ck_assert_int_eq(on_gpu.device_total, on_cpu.total - on_cpu.program);
    ck_assert_int_eq(on_gpu.total, on_gpu.program);
    int64_t block_input = (int64_t)sizeof(float) * BATCH * LENGTH * 128;
    ck_assert_int_ge(swapping.staging, LAYERS * block_input);
    ck_assert_int_le(swapping.staging, on_gpu.activations);
    ck_assert_int_eq(swapping.total, swapping.program + swapping.staging);
}

TEST(a_sketch_of_the_arena_reaches_as_far_as_the_arena) {
    enum { BLOCKS_HELD = 16, TURNS = 200, UNIT = 1 << 16 };
    arena real = {0};
    arena_sketch sketch = {0};
    void *blocks[BLOCKS_HELD] = {0};
    arena_span spans[BLOCKS_HELD];
    ck_assert(arena_grow(&real, UNIT));
    for (size_t turn = 0; turn < TURNS; turn++) {
        size_t slot = turn * turn % (BLOCKS_HELD - 3);
        size_t bytes = (turn + 1) * UNIT;
        if (blocks[slot]) {
            arena_free(&real, blocks[slot]);
            arena_sketch_free(&sketch, spans[slot]);
        }
        blocks[slot] = arena_allocate(&real, bytes);
        spans[slot] = arena_sketch_place(&sketch, bytes);
    }
    ck_assert_uint_gt(arena_sketch_waste(&sketch), sketch.peak_bytes / 10);
    ck_assert_double_eq_tol((double)sketch.reached / (double)real.reached, 1, 0.01);
    arena_destroy(&real);
}

static hp_memory_estimate estimate_on(const char *axes, int64_t rank, int64_t micro_batches) {
    hp_training_plan plan = plan_on_meta();
    plan.micro_batches = micro_batches;
    hp_parallel_apply(
        c, model,
        &(hp_parallel_plan){sizeof(hp_parallel_plan), .mesh = hp_mesh_imagine(c, axes, rank)});
    return estimate_of(&plan);
}

TEST(a_range_of_two_subtrees_needs_two_gradient_buffers) {
    for (int64_t rank = 0; rank < 2; rank++) {
        hp_memory_estimate estimate = estimate_on("dp=2", rank, 6);
        ck_assert_int_eq(estimate.gradients, 2 * estimate.weights);
        ck_assert_int_eq(estimate.optimizer, 2 * estimate.weights);
    }
    estimate_on("dp=2", 2, 6);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the mesh dp=2 has 2 places; it must have rank 2");
    hp_memory_estimate idle = estimate_on("dp=7", 6, 6);
    ck_assert(idle.activations == 0 && idle.gradient_buffers == 1);
}

/* Ranks the choices by time: one block recomputed in full costs more than all selectively. */
static int64_t cost_of(int64_t full, int64_t selective) {
    return full * (LAYERS + 1) + selective;
}

static int64_t activations_with(const hp_training_plan *plan, int64_t full, int64_t selective) {
    hp_module_unwrap(c, model, BLOCKS);
    for (int64_t i = 0; i < full + selective; i++)
        wrap(phrase_format("transformer.h.%d", (int)i).text,
             i < full ? NULL : hp_policy_save_costly);
    return estimate_of(plan).activations;
}

TEST(a_budget_gets_the_cheapest_plan_that_fits) {
    hp_training_plan plan = plan_on_meta();
    int64_t most = activations_with(&plan, 0, 0);
    int64_t least = activations_with(&plan, LAYERS, 0);
    for (int tenths = 0; tenths <= 10; tenths++) {
        int64_t budget = least + (most - least) * tenths / 10 + 20 * KIB;
        hp_recompute_choice choice = {sizeof choice};
        hp_training_fit_activations(c, &plan, BLOCKS, budget, &choice);
        ck_assert_int_le(estimate_of(&plan).activations, budget);
        for (int64_t full = 0; full <= LAYERS; full++)
            for (int64_t selective = 0; full + selective <= LAYERS; selective++)
                if (cost_of(full, selective) < cost_of(choice.full, choice.selective))
                    ck_assert_int_gt(activations_with(&plan, full, selective), budget);
    }
    hp_training_fit_activations(c, &plan, BLOCKS, least / 2, NULL);
    EXPECT_ERROR(HP_ERROR_MEMORY,
                 phrase_format("the minimum is %d MiB", (int)divide_up(least, MIB)).text);
}

TEST(a_run_past_a_limit_is_refused_with_the_numbers) {
    hp_training_plan plan = plan_on_meta();
    int64_t needed = estimate_of(&plan).total;
    hp_training_check_memory(c, &plan, 0);
    hp_training_check_memory(c, &plan, needed + MIB);
    EXPECT_OK();
    hp_training_check_memory(c, &plan, 16 * MIB);
    EXPECT_ERROR(HP_ERROR_MEMORY, "but the limit given is 16.0 MiB");
}

static hp_tensor cache;

static hp_tensor loss_with_state(hp_ctx *context, void *payload, int64_t step, int64_t index,
                                 int64_t *targets) {
    ck_assert(hp_ctx_is_rehearsing(context));
    if (!cache)
        cache = hp_keep(context, hp_exp(context, hp_full(context, 0, HP_FLOAT32, HP_INTS(1))));
    hp_buffer_update(context, hp_buffer(context, model, "seen"), 1, hp_number(context, 1));
    return hp_mul(context, cache, summed_loss(context, payload, step, index, targets));
}

TEST(a_dry_run_changes_no_buffer_and_leaves_a_cached_constant_real) {
    hp_training_plan plan = plan_on_meta();
    plan.loss = loss_with_state;
    hp_module_add_buffer(c, model, "seen", HP_INTS(1), NULL);
    estimate_of(&plan);
    EXPECT_VALUES(hp_buffer(c, model, "seen"), 0);
    EXPECT_VALUES(cache, 1);
}
