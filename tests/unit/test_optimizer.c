/* Optimizers, clipping and schedules. */
#include <fenv.h>

#include "optim/lr_schedule.h"
#include "optim/optimizer.h"
#include "support/support.h"

static hp_module *model_of(int64_t size) {
    hp_module *model;
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "used", &size, 1, &(hp_init){sizeof(hp_init), .center = 1});
    hp_module_add_parameter(c, model, "unused", HP_INTS(1),
                            &(hp_init){sizeof(hp_init), .center = 1});
    return model;
}

static void give_gradient(hp_module *model, hp_tensor grad) {
    hp_backward(c, hp_sum(c, hp_mul(c, hp_parameter(c, model, "used"), grad), NULL, 0, false));
}

TEST(a_step_clips_updates_and_clears_and_leaves_unused_parameters_alone) {
    hp_module *model = model_of(2);
    hp_optimizer *optimizer;
    hp_adamw_create(c, model, 0.1,
                    &(hp_optimizer_options){sizeof(hp_optimizer_options), .clip = 1,
                                            .weight_decay = 0.5, .epsilon = 0.2},
                    &optimizer);
    give_gradient(model, vector_of(NUMBERS(3, -4)));
    double norm;
    hp_optimizer_step(c, optimizer, &norm);
    ck_assert_double_eq(norm, 5);
    /* The first step is rate * g / (|g| + epsilon), with g = (0.6, -0.8). */
    EXPECT_VALUES(hp_parameter(c, model, "used"), 0.95 - 0.075, 0.95 + 0.08);
    EXPECT_VALUES(hp_parameter(c, model, "unused"), 1);
    ck_assert_ptr_null(hp_tensor_grad(c, hp_parameter(c, model, "used")));
}

TEST(a_gradient_that_is_not_finite_is_named_and_changes_nothing) {
    hp_module *model = model_of(2);
    hp_optimizer *optimizer;
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
    give_gradient(model, vector_of(NUMBERS(1, NAN)));
    hp_optimizer_step(c, optimizer, NULL);
    EXPECT_ERROR(HP_ERROR_NUMERIC, "the gradient of used is not finite");
    EXPECT_VALUES(hp_parameter(c, model, "used"), 1, 1);
}

TEST(a_decaying_mean_is_never_subnormal_in_any_threads_slice) {
    const int64_t size = 2 * POOL_GRAIN + 3;
    hp_module *model = model_of(size);
    hp_optimizer *optimizer;
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
    const tensor *mean = optimizer->slots[0].state[0];
    float *means = tensor_host_data(c, mean);
    for (int64_t i = 0; i < size; i++)
        means[i] = 0.001F;
    tensor *zeros[] = {tensor_create_zeros(c, HP_FLOAT32, &mean->shape), NULL};
    for (int step = 0; step < 1000; step++) {
        optimizer_apply(c, optimizer, zeros, 1, 0);
        for (int64_t i = 0; i < size; i += POOL_GRAIN / 2 + 1)
            if (fpclassify(means[i]) == FP_SUBNORMAL)
                ck_abort_msg("element %d after step %d", (int)i, step);
    }
    ck_assert(means[0] == 0 && means[size - 1] == 0);
    volatile float tiny = 0x1p-126F;
    ck_assert(tiny / 2 > 0); /* the caller still has subnormals */
    object_release(c, zeros[0]);
}

TEST(momentum_decays_to_zero_and_not_into_subnormals) {
    hp_module *model = model_of(1);
    hp_optimizer *optimizer;
    hp_sgd_create(c, model, 0.1,
                  &(hp_optimizer_options){sizeof(hp_optimizer_options), .momentum = 0.9},
                  &optimizer);
    float *buffer = tensor_host_data(c, optimizer->slots[0].state[0]);
    *buffer = 1;
    tensor *zeros[] = {tensor_create_zeros(c, HP_FLOAT32, &optimizer->slots[0].state[0]->shape),
                       NULL};
    for (int step = 0; step < 1000; step++) {
        optimizer_apply(c, optimizer, zeros, 1, 0);
        ck_assert_int_ne(fpclassify(*buffer), FP_SUBNORMAL);
    }
    ck_assert(*buffer == 0);
    object_release(c, zeros[0]);
}

static float flush(float x, float least) {
    return fabsf(x) < least ? 0 : x;
}

/* One element's step as docs/arithmetic.md has it, with the settings of the test below. Their
 * powers are exact. */
static void step_by_definition(float grad, int step, float *weight, float *m, float *v) {
    double scale = 0.25 * (1 / (3 + 1e-6));
    float g = flush(grad, (float)(0x1p-55 / scale)) * (float)scale;
    *m = flush(fmaf(*m, 0.875F, g * 0.125F), 0x1p-120F);
    *v = flush(fmaf(*v, 0.75F, g * g * 0.25F), 0x1p-120F);
    float d = fmaf(sqrtf(*v), (float)(1 / sqrt(1 - pow(0.75, step))), 1e-20F);
    *weight =
        fmaf(*m / d, (float)(-0.1 / (1 - pow(0.875, step))), *weight * (float)(1 - 0.1 * 0.3));
}

TEST(adamw_has_the_defined_bits_in_many_parameters_whatever_the_rounding_mode) {
    enum { PARAMETERS = TASK_LIST_CAPACITY + 9, STEPS = 3 };
    hp_module *model;
    hp_optimizer *optimizer;
    tensor *grads[PARAMETERS];
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    for (int k = 0; k < PARAMETERS; k++) {
        int64_t size = k % 100 == 1 ? 9001 : k % 70;
        hp_module_add_parameter(c, model, phrase_format("w%d", k).text, &size, 1,
                                &(hp_init){sizeof(hp_init), .center = 1});
        grads[k] = tensor_create(c, HP_FLOAT32, &(shape){.rank = 1, .sizes = {size}});
        for (int64_t i = 0; i < size; i++)
            ((float *)tensor_host_data(c, grads[k]))[i] =
                ldexpf((float)(draw_below(1 << 24) - (1 << 23)), -20 - (int)draw_below(70));
    }
    hp_adamw_create(c, model, 0.1,
                    &(hp_optimizer_options){sizeof(hp_optimizer_options), .clip = 1,
                                            .weight_decay = 0.3, .epsilon = 1e-20,
                                            .betas = (double[]){0.875, 0.75}},
                    &optimizer);
    fesetround(FE_UPWARD);
    for (int step = 1; step <= STEPS; step++)
        optimizer_apply(c, optimizer, grads, 0.25, 3);
    fesetround(FE_TONEAREST);
    for (int k = 0; k < PARAMETERS; k++) {
        const float *weights = tensor_host_data(c, optimizer->slots[k].parameter.value);
        for (int64_t i = 0; i < tensor_count(grads[k]); i++) {
            float weight = 1;
            float moments[2] = {0};
            for (int step = 1; step <= STEPS; step++)
                step_by_definition(((float *)tensor_host_data(c, grads[k]))[i], step, &weight,
                                   &moments[0], &moments[1]);
            if (weights[i] != weight)
                ck_abort_msg("element %d of w%d is %a, not %a", (int)i, k, weights[i], weight);
        }
        object_release(c, grads[k]);
    }
}

TEST(the_rate_rises_and_then_follows_a_cosine_to_its_floor) {
    hp_schedule cosine = {sizeof cosine, .kind = HP_SCHEDULE_COSINE, .warmup = 4, .steps = 14,
                          .floor = 0.1};
    ck_assert_double_eq(lr_schedule_factor(&cosine, 0), 0.25);
    ck_assert_double_eq(lr_schedule_factor(&cosine, 3), 1);
    ck_assert_double_eq(lr_schedule_factor(&cosine, 4), 1);
    ck_assert_double_eq_tol(lr_schedule_factor(&cosine, 9), 0.55, 1e-12);
    ck_assert_double_eq(lr_schedule_factor(&cosine, 99), 0.1);
    ck_assert_double_eq(lr_schedule_factor(&(hp_schedule){.warmup = 2}, 99), 1);
}

TEST(settings_out_of_range_are_refused) {
    hp_optimizer *optimizer;
    hp_adamw_create(c, model_of(1), -1, NULL, &optimizer);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the learning rate must be 0 or more, not -1");
    hp_adamw_create(
        c, model_of(1), 1,
        &(hp_optimizer_options){sizeof(hp_optimizer_options), .betas = (double[]){0.9, 1}},
        &optimizer);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "below 1, not 1");
    ck_assert_ptr_null(optimizer);
}

TEST(a_parameter_that_the_optimizer_never_knew_cannot_be_unfrozen) {
    hp_module *model = model_of(1);
    hp_optimizer *optimizer;
    hp_tensor_set_requires_grad(c, hp_parameter(c, model, "used"), false);
    hp_sgd_create(c, model, 0.1, NULL, &optimizer);
    hp_tensor_set_requires_grad(c, hp_parameter(c, model, "used"), true);
    hp_optimizer_step(c, optimizer, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "used requires a gradient, but was frozen");
}

TEST(a_groups_pattern_starts_below_a_named_model_and_foreign_options_are_refused) {
    hp_module *model;
    hp_optimizer *optimizer;
    hp_module_create(c, NULL, "critic", NULL, NULL, &model);
    hp_module_add_parameter(c, model, "w", HP_INTS(1), NULL);
    hp_adamw_create(c, model, 1,
                    &(hp_optimizer_options){sizeof(hp_optimizer_options), .momentum = 0.9},
                    &optimizer);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "takes no momentum");
    hp_sgd_create(c, model, 1, NULL, &optimizer);
    hp_optimizer_set_group(c, optimizer, "w",
                           &(hp_optimizer_group_options){sizeof(hp_optimizer_group_options),
                                                         .learning_rate = &(double){0.25}});
    hp_backward(c, hp_parameter(c, model, "w"));
    hp_optimizer_step(c, optimizer, NULL);
    EXPECT_VALUES(hp_parameter(c, model, "w"), -0.25);
}
