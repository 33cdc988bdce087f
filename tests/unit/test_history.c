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
        history_add_step(&made, &(hp_step_report){.step = step, .loss = (double)step},
                         (step_conditions){.first_step = step, .tensor_parallel = 1});
    json_t *stored = json_object();
    ck_assert(history_add_to_manifest(&made, stored));
    ck_assert(history_from_manifest(&read, stored));
    ck_assert_int_eq(read.steps.count, divide_up(STEPS, WIDTH));
    for (int64_t i = 0; i < read.steps.count; i++) {
        int64_t first = i * WIDTH + 1;
        int64_t last = min_i64(first + WIDTH - 1, STEPS);
        ck_assert_int_eq(read.steps.points[i].step, last);
        ck_assert_double_eq_tol(read.steps.points[i].loss, (double)(first + last) / 2, 1e-6);
    }
    json_array_append_new(json_object_get(json_object_get(stored, "history"), "steps"),
                          json_pack("[iifff]", 5, 0, 1., 1., 1.));
    ck_assert(!history_from_manifest(&read, stored));
    json_decref(stored);
}

/* Adds steps whose fingerprints are a multiple of their numbers, with a new schedule every
 * `interval`. */
static void log_steps(step_log *log, int64_t first, int64_t last, int64_t interval) {
    for (int64_t step = first; step <= last; step++)
        step_log_add(log,
                     (step_conditions){.first_step = step,
                                       .tensor_parallel = 1,
                                       .schedule_steps = (step - 1) / interval},
                     (uint32_t)step * 40503U);
}

TEST(a_full_log_keeps_the_latest_fingerprints_and_conditions_through_json) {
    enum { STEPS = 100000, INTERVAL = 100 };
    static step_log made;
    static step_log read;
    log_steps(&made, 1, STEPS, INTERVAL);
    json_t *stored = step_log_to_json(&made);
    ck_assert(step_log_from_json(&read, stored));
    json_decref(stored);
    int64_t wrong = 0;
    for (int64_t step = 0; step <= STEPS + 1; step++) {
        const uint32_t *fingerprint = step_log_fingerprint(&read, step);
        const step_conditions *then = step_log_conditions(&read, step);
        if (step > STEPS - STEP_LOG_FINGERPRINTS && step <= STEPS)
            wrong += !fingerprint || *fingerprint != (uint32_t)step * 40503U;
        else
            wrong += fingerprint != NULL;
        if (step > STEPS - STEP_LOG_CONDITIONS * INTERVAL && step <= STEPS)
            wrong += !then || then->schedule_steps != (step - 1) / INTERVAL;
        else
            wrong += then != NULL;
    }
    ck_assert_int_eq(wrong, 0);
}

TEST(a_log_has_nothing_from_before_steps_that_it_was_not_told_of) {
    static step_log log;
    log_steps(&log, 1, 3, 100);
    log_steps(&log, 6, 7, 100);
    ck_assert_ptr_null(step_log_fingerprint(&log, 3));
    ck_assert_ptr_null(step_log_conditions(&log, 5));
    ck_assert_int_eq(step_log_conditions(&log, 7)->first_step, 6);
}

TEST(a_log_of_another_form_is_refused) {
    static const char *const TEXTS[] = {
        "[]", "{\"last_step\": 1, \"conditions\": [], \"fingerprints\": \"0123456\"}",
        "{\"last_step\": 1, \"conditions\": [], \"fingerprints\": \"0123456x\"}",
        "{\"last_step\": 0, \"conditions\": [], \"fingerprints\": \"01234567\"}",
        "{\"last_step\": 1, \"conditions\": [{\"first_step\": 1}], \"fingerprints\": \"\"}"};
    static step_log log;
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        json_t *stored = json_loads(TEXTS[i], 0, NULL);
        ck_assert_msg(stored && !step_log_from_json(&log, stored), "%s", TEXTS[i]);
        json_decref(stored);
    }
}

TEST(a_fingerprint_shows_the_last_bit_but_not_the_sign_of_a_nan) {
    uint32_t usual = step_fingerprint(2.5, 1.5, 0.1, 8);
    ck_assert_uint_ne(step_fingerprint(nextafter(2.5, 3), 1.5, 0.1, 8), usual);
    ck_assert_uint_ne(step_fingerprint(2.5, nextafter(1.5, 3), 0.1, 8), usual);
    ck_assert_uint_ne(step_fingerprint(2.5, 1.5, nextafter(0.1, 3), 8), usual);
    ck_assert_uint_eq(step_fingerprint(NAN, -NAN, 0.1, 8), step_fingerprint(-NAN, NAN, 0.1, 8));
}
