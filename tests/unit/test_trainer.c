/* The trainer in a job of one. tests/cluster/ has it in jobs of several. */
#include "optim/optimizer.h"
#include "support/scratch_folder.h"

static hp_module *model;
static int64_t failing_index = -1;
static double counter_seen;
static double draws[2][2];

static hp_trainer *make_trainer(hp_summed_loss loss, int64_t micro_batches) {
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "w", HP_INTS(1000), &(hp_init){sizeof(hp_init), .center = 1});
    hp_module_add_buffer(c, model, "counter", NULL, 0,
                         &(hp_init){sizeof(hp_init), .dtype = HP_INT64});
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
    hp_trainer_create(
        c, optimizer, loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = micro_batches},
        &trainer);
    hp_optimizer_destroy(c, optimizer); /* the trainer keeps it */
    return trainer;
}

static hp_tensor noisy_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                            int64_t *targets) {
    (void)payload;
    *targets = 1;
    if (index == failing_index)
        hp_fail(context, HP_ERROR_USER, "no data");
    hp_tensor noise = hp_random_normal(context, HP_FLOAT32, NULL, 0);
    draws[step % 2][index % 2] = hp_tensor_item(context, noise);
    return hp_sum(context, hp_mul(context, hp_parameter(context, model, "w"), noise), NULL, 0,
                  false);
}

static double weight_total(void) {
    return hp_tensor_item(c, hp_sum(c, hp_parameter(c, model, "w"), NULL, 0, false));
}

TEST(a_trainer_needs_a_job) {
    make_trainer(noisy_loss, 1);
    EXPECT_ERROR(HP_ERROR_STATE, "call hp_job_join first");
}

TEST(a_failed_step_changes_nothing_and_is_redone_with_the_same_draws) {
    hp_job_join(c, NULL);
    hp_trainer *trainer = make_trainer(noisy_loss, 2);
    failing_index = 1;
    hp_trainer_step(c, trainer, NULL);
    EXPECT_ERROR(HP_ERROR_USER, "no data");
    ck_assert_int_eq(hp_trainer_steps_done(trainer), 0);
    ck_assert_double_eq(weight_total(), 1000);

    double first_draw = draws[0][0];
    failing_index = -1;
    hp_step_report report = {sizeof report};
    hp_trainer_step(c, trainer, &report);
    ck_assert_double_eq(draws[0][0], first_draw);
    ck_assert_double_eq_tol(report.loss, 1000 * (draws[0][0] + draws[0][1]) / 2, 1e-3);
    hp_trainer_step(c, trainer, NULL);
    ck_assert(draws[0][0] != draws[0][1] && draws[0][0] != draws[1][0] &&
              draws[0][1] != draws[1][0]);
}

TEST(k_micro_batches_hold_log_k_gradient_buffers) {
    hp_job_join(c, NULL);
    make_trainer(noisy_loss, 2); /* the first also makes what all share */
    int64_t start = bytes_in_use();
    make_trainer(noisy_loss, 2);
    int64_t with_two = bytes_in_use() - start;
    make_trainer(noisy_loss, 64);
    ck_assert_int_eq((bytes_in_use() - start - 2 * with_two) / 4000, 5);
}

#ifndef __SANITIZE_ADDRESS__ /* which turns the cache of small blocks off */
TEST(later_steps_ask_the_system_for_nothing) {
    hp_job_join(c, NULL);
    hp_trainer *trainer = make_trainer(noisy_loss, 3);
    hp_trainer_step(c, trainer, NULL);
    int64_t requests = c->memory.system_requests;
    int64_t bytes = bytes_in_use();
    for (int step = 0; step < 20; step++)
        hp_trainer_step(c, trainer, NULL);
    ck_assert_int_eq(c->memory.system_requests, requests);
    ck_assert_int_eq(bytes_in_use(), bytes);
}
#endif

static hp_tensor unsummed_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                               int64_t *targets) {
    noisy_loss(context, payload, step, index, targets);
    return hp_parameter(context, model, "w");
}

TEST(a_loss_that_is_not_one_number_is_refused) {
    hp_job_join(c, NULL);
    hp_trainer_step(c, make_trainer(unsummed_loss, 1), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "must give one floating element, not float32 [1000]");
}

static hp_tensor counting_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                               int64_t *targets) {
    hp_tensor counter = hp_buffer(context, model, "counter");
    counter_seen += hp_tensor_item(context, counter);
    hp_buffer_update(context, counter, 2, hp_integer(context, index + 1));
    hp_buffer_update(context, counter, 5, hp_integer(context, 0));
    return noisy_loss(context, payload, step, index, targets);
}

TEST(micro_batches_read_a_buffer_as_it_was_and_their_updates_apply_in_order_at_the_commit) {
    hp_job_join(c, NULL);
    hp_trainer *trainer = make_trainer(counting_loss, 3);
    failing_index = 2;
    hp_trainer_step(c, trainer, NULL);
    EXPECT_ERROR(HP_ERROR_USER, "no data");
    EXPECT_VALUES(hp_buffer(c, model, "counter"), 0);
    failing_index = -1;
    hp_trainer_step(c, trainer, NULL);
    ck_assert_double_eq(counter_seen, 0);
    EXPECT_VALUES(hp_buffer(c, model, "counter"), 5 * 123);
}

static void refuse_update(hp_ctx *context, const optimizer_update *update) {
    (void)update;
    ctx_set_error(context, HP_ERROR_DEVICE, "the driver refuses a kernel");
}

static int count_two(void) {
    return 2;
}

TEST_EACH(the_last_commit_is_saved_after_an_error_unless_that_has_cut_its_update_short, count_two) {
    bool is_in_update = _i;
    hp_optimizer *optimizer;
    hp_checkpoints *checkpoints;
    hp_trainer *trainer;
    make_folder();
    hp_job_join(c, NULL);
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "w", HP_INTS(3), NULL);
    hp_adamw_create(c, model, 0.1, NULL, &optimizer);
    hp_checkpoints_create(c, folder, NULL, &checkpoints);
    hp_trainer_options options = {sizeof options, .checkpoints = checkpoints};
    hp_trainer_create(c, optimizer, noisy_loss, NULL, &options, &trainer);
    static optimizer_rule rule;
    rule = *optimizer->rule;
    rule.update = is_in_update ? refuse_update : rule.update;
    optimizer->rule = &rule;
    hp_trainer_step(c, trainer, NULL);
    hp_fail(c, HP_ERROR_DEVICE, "the driver refuses a kernel");
    hp_trainer_destroy(c, trainer);
    EXPECT_ERROR(HP_ERROR_DEVICE, "refuses a kernel");
    ck_assert_int_eq(hp_checkpoints_step(checkpoints), is_in_update ? -1 : 1);
}

static void run_whole(void) {
    hp_trainer *trainer = make_trainer(counting_loss, 3);
    hp_trainer_step(c, trainer, NULL);
    hp_trainer_finish(c, trainer, NULL);
    hp_trainer_destroy(c, trainer);
    hp_module_destroy(c, model);
}

TEST(failing_any_allocation_of_a_whole_run_is_an_error_and_leaks_nothing) {
    hp_job_join(c, NULL);
    ck_assert_int_gt(check_every_allocation(run_whole), 50);
}
