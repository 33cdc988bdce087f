/* Optimizers, the trainer and planning on a GPU, in a job of one.
 * tests/cluster/test_gpu_training.py has whole models, and jobs of several. */
#include "optim/optimizer.h"
#include "support/gpu.h"

enum { ELEMENTS = 100000, STEPS = 3 };

static hp_module *make_model(const char *where, hp_dtype dtype) {
    hp_module *model;
    hp_init init = {sizeof init, .center = 1, .dtype = dtype};
    hp_init_on_device_begin(c, where, true);
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "a", HP_INTS(ELEMENTS), &init);
    hp_module_add_parameter(c, model, "b", HP_INTS(ELEMENTS), &init);
    hp_init_on_device_end(c);
    return model;
}

static hp_tensor summed_loss(hp_ctx *context, void *model, int64_t step, int64_t index,
                             int64_t *targets) {
    *targets = 1;
    hp_tensor a = hp_parameter(context, model, "a");
    hp_tensor shifted = hp_add(context, hp_parameter(context, model, "b"),
                               hp_number(context, (double)(step + index)));
    return hp_sum(context, hp_mul(context, hp_mul(context, a, a), shifted), NULL, 0, false);
}

static hp_trainer *make_trainer(hp_module *model, hp_optimizer *optimizer) {
    hp_trainer *trainer;
    hp_trainer_options options = {sizeof options, .micro_batches = 3};
    hp_trainer_create(c, optimizer, summed_loss, model, &options, &trainer);
    return trainer;
}

static int64_t count_waits(void) {
    return test_gpu()->counters.waits;
}

static double take_step(hp_module *model, hp_optimizer *optimizer, int64_t step) {
    double norm;
    hp_backward(c, summed_loss(c, model, step, 0, &(int64_t){0}));
    hp_optimizer_step(c, optimizer, &norm);
    return norm;
}

TEST(an_optimizers_state_follows_its_model_and_a_step_waits_once) {
    hp_optimizer_options options = {sizeof options, .momentum = 0.9, .clip = 1};
    hp_module *models[2] = {make_model("cpu", HP_FLOAT32), make_model("cpu", HP_FLOAT32)};
    hp_optimizer *optimizers[2];
    for (int i = 0; i < 2; i++) {
        hp_sgd_create(c, models[i], 0.1, &options, &optimizers[i]);
        take_step(models[i], optimizers[i], 0);
    }
    hp_module_to(c, models[1], test_device_name());
    for (int64_t step = 1; step < STEPS; step++) {
        double expected = take_step(models[0], optimizers[0], step);
        int64_t waits = count_waits();
        ck_assert_double_eq(take_step(models[1], optimizers[1], step), expected);
        ck_assert_int_eq(count_waits(), waits + 1);
    }
    const tensor *on_cpu = tensor_of(c, hp_parameter(c, models[0], "a"));
    const tensor *on_gpu = tensor_of(c, hp_parameter(c, models[1], "a"));
    EXPECT_SAME_FLOATS(tensor_data(on_gpu), tensor_data(on_cpu), ELEMENTS);
}

static void refuse_update(hp_ctx *context, const optimizer_update *update) {
    (void)update;
    hp_fail(context, HP_ERROR_MEMORY, "no room for the kernel");
}

TEST(weights_whose_update_has_failed_cannot_be_read) {
    hp_module *model = make_model(test_device_name(), HP_FLOAT32);
    hp_optimizer *optimizer;
    hp_sgd_create(c, model, 0.1, NULL, &optimizer);
    static optimizer_rule failing;
    failing = *optimizer->rule;
    failing.update = refuse_update;
    optimizer->rule = &failing;
    take_step(model, optimizer, 0);
    EXPECT_ERROR(HP_ERROR_MEMORY, "no room for the kernel");
    hp_to(c, hp_parameter(c, model, "a"), "cpu");
    EXPECT_ERROR(HP_ERROR_DEVICE, "an update of the weights failed halfway");
}

TEST(what_a_gpu_cannot_train_is_refused_by_name) {
    hp_optimizer *optimizer;
    hp_job_join(c, NULL);
    hp_adamw_create(c, make_model(test_device_name(), HP_FLOAT64), 0.1, NULL, &optimizer);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "an optimizer takes only float32");

    hp_module *model = make_model("cpu", HP_FLOAT32);
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
    hp_trainer *trainer = make_trainer(model, optimizer);
    hp_module_to(c, model, test_device_name());
    hp_trainer_step(c, trainer, NULL);
    EXPECT_ERROR(HP_ERROR_STATE, "but the trainer's gradients are on cpu");
    ck_assert_int_eq(hp_trainer_steps_done(trainer), 0);
}

TEST(the_estimate_is_the_gpus_peak_and_a_smaller_gpu_is_refused) {
    hp_job_join(c, NULL);
    hp_module *model = make_model(test_device_name(), HP_FLOAT32);
    hp_training_plan plan = {sizeof plan, .loss = summed_loss, .payload = model,
                             .micro_batches = 3};
    hp_memory_estimate estimate = {sizeof estimate};
    hp_adamw_create(c, model, 0.1, NULL, &plan.optimizer);
    hp_training_estimate_memory(c, &plan, &estimate);
    hp_ctx_reset_peak(c);
    hp_step_report report = {sizeof report};
    hp_trainer_step(c, make_trainer(model, plan.optimizer), &report);
    EXPECT_OK();
    ck_assert_int_eq(report.device_waits, 2);
    ck_assert_int_eq(report.host_ops, 0);
    ck_assert_double_eq_tol((double)estimate.device_total / (double)test_gpu()->memory.peak_bytes,
                            1, 0.02);

    hp_training_check_memory(c, &plan, 0);
    EXPECT_OK();
    test_gpu()->memory.limit_bytes = estimate.device_total / 2;
    hp_training_check_memory(c, &plan, 0);
    EXPECT_ERROR(HP_ERROR_MEMORY, "but HP_DEVICE_MEMORY is");
    test_gpu()->properties.memory_bytes = test_gpu()->memory.limit_bytes;
    hp_training_check_memory(c, &plan, 0);
    EXPECT_ERROR(HP_ERROR_MEMORY, "but the GPU's memory is");
}
