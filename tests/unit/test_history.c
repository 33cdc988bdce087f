/* A trainer's history, validations and best weights in a job of one. tests/cluster/test_results.py
 * has them through failures. */
#include <math.h>

#include "optim/history.h"
#include "support/support.h"

static hp_module *model;
static const double *scripted_losses; /* of the validation after each step, from 0 */
static int validations_made;
static double weight_exported;

static double weight(void) {
    return hp_tensor_item(c, hp_parameter(c, model, "w"));
}

/* Under SGD with a rate of 1, the weight is the number of steps done. */
static hp_tensor falling_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                              int64_t *targets) {
    (void)payload;
    (void)step;
    (void)index;
    *targets = 1;
    return hp_neg(context, hp_parameter(context, model, "w"));
}

static double scripted_validation(hp_ctx *context, void *payload) {
    (void)payload;
    validations_made++;
    double steps_done = weight();
    return hp_check(context) == HP_OK ? scripted_losses[(int)steps_done] : NAN;
}

static void note_weight(hp_ctx *context, void *payload, uint64_t weights_hash) {
    (void)context;
    (void)payload;
    (void)weights_hash;
    weight_exported = weight();
}

static void make_model(void) {
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "w", NULL, 0, &(hp_init){sizeof(hp_init)});
}

static hp_trainer *make_trainer(hp_optimizer_options keeping, hp_validator validate) {
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    keeping.size = sizeof keeping;
    hp_sgd_create(c, model, 1, &keeping, &optimizer);
    hp_trainer_options options = {sizeof options, .validate = validate,
                                  .validate_every = validate != NULL, .validates_at_start = true};
    hp_trainer_create(c, optimizer, falling_loss, NULL, &options, &trainer);
    hp_optimizer_destroy(c, optimizer);
    return trainer;
}

static hp_trainer *make_keeping_trainer(const double *losses) {
    scripted_losses = losses;
    make_model();
    return make_trainer((hp_optimizer_options){.keeps_history = true, .keeps_best = true},
                        scripted_validation);
}

TEST(a_tie_and_a_nan_do_not_improve_and_the_validation_at_the_start_is_not_counted) {
    static const double LOSSES[] = {2.5, 4, 5, 3, 2, 2, NAN, 9};
    static const int64_t COUNTED[] = {0, 0, 1, 0, 0, 1, 2, 3};
    hp_job_join(c, NULL);
    hp_trainer *trainer = make_keeping_trainer(LOSSES);
    for (int64_t step = 0; step < (int64_t)COUNT_OF(LOSSES); step++) {
        hp_validation found = {sizeof found};
        if (step > 0)
            hp_trainer_step(c, trainer, NULL);
        hp_trainer_validate(c, trainer, &found);
        hp_trainer_validate(c, trainer, &found);
        ck_assert_int_eq(found.step, step);
        ck_assert_int_eq(found.without_improvement, COUNTED[step]);
    }
    ck_assert_int_eq(validations_made, COUNT_OF(LOSSES));
    hp_trainer_export(c, trainer, note_weight);
    ck_assert_double_eq(weight_exported, 4);
    ck_assert_double_eq(weight(), 7);
    hp_trainer_finish(c, trainer, NULL);
    ck_assert_double_eq(weight(), 4);
}

static void run_without_asking_for_validations(void) {
    static const double LOSSES[] = {3, 1, 2};
    hp_trainer *trainer = make_keeping_trainer(LOSSES);
    hp_trainer_step(c, trainer, NULL);
    hp_trainer_step(c, trainer, NULL);
    hp_trainer_export(c, trainer, note_weight);
    hp_history history = {sizeof history};
    if (hp_trainer_history(c, trainer, &history) == HP_OK) {
        ck_assert_int_eq(history.validation_count, 3);
        ck_assert_double_eq(weight_exported, 1);
    }
    hp_trainer_destroy(c, trainer);
    hp_module_destroy(c, model);
}

TEST(the_trainer_makes_the_validations_that_are_due_and_survives_any_failed_allocation) {
    hp_job_join(c, NULL);
    ck_assert_int_gt(check_every_allocation(run_without_asking_for_validations), 20);
}

TEST(options_that_do_not_fit_together_are_refused) {
    hp_optimizer_options both = {.keeps_history = true, .keeps_best = true};
    hp_job_join(c, NULL);
    make_model();
    make_trainer((hp_optimizer_options){.keeps_best = true}, scripted_validation);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "keeps_best needs keeps_history");
    make_trainer((hp_optimizer_options){0}, scripted_validation);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "made with keeps_history");
    make_trainer(both, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "needs a trainer with `validate`");
    hp_module_add_buffer(c, model, "mean", NULL, 0, &(hp_init){sizeof(hp_init)});
    make_trainer(both, scripted_validation);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "has the buffer mean");
}

TEST(a_million_steps_become_means_that_come_back_from_json) {
    enum { STEPS = 1000000, WIDTH = 512 };
    static training_history made;
    static training_history read;
    history_clear(&made);
    for (int64_t step = 1; step <= STEPS; step++)
        history_add_step(&made, &(hp_step_report){.step = step, .loss = (double)step});
    json_t *stored = history_to_json(&made);
    ck_assert(history_from_json(&read, stored));
    ck_assert_int_eq(read.steps.count, divide_up(STEPS, WIDTH));
    for (int64_t i = 0; i < read.steps.count; i++) {
        int64_t first = i * WIDTH + 1;
        int64_t last = min_i64(first + WIDTH - 1, STEPS);
        ck_assert_int_eq(read.steps.points[i].step, last);
        ck_assert_double_eq_tol(read.steps.points[i].loss, (double)(first + last) / 2, 1e-6);
    }
    json_array_append_new(json_object_get(stored, "steps"), json_pack("[iifff]", 5, 0, 1., 1., 1.));
    ck_assert(!history_from_json(&read, stored));
    json_decref(stored);
}
