/* A whole worker: fits a small network to y = sin(3a) * b.
 *
 *     hpctl run -n 2 -- build/release/examples/regression
 *
 * It prints the same hash on any number of workers, and also runs alone. */
#include <hp/hp.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    STEPS = 500,
    MICRO_BATCHES = 4,
    ROWS = 32,
    HIDDEN = 64
};

static hp_tensor network(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_call(c, m, "out", hp_gelu_tanh(c, hp_call(c, m, "hidden", x)));
}

/* The data depends on (step, index) alone, so any worker can compute any micro-batch, or redo it.
 */
static hp_tensor summed_loss(hp_ctx *c, void *model, int64_t step, int64_t index,
                             int64_t *targets) {
    float inputs[ROWS][2];
    float negated_answers[ROWS];
    for (int row = 0; row < ROWS; row++) {
        double sample = (double)((step * MICRO_BATCHES + index) * ROWS + row);
        inputs[row][0] = (float)sin(sample);
        inputs[row][1] = (float)cos(sqrt(2) * sample);
        negated_answers[row] = -sinf(3 * inputs[row][0]) * inputs[row][1];
    }
    hp_tensor guesses =
        hp_call(c, model, NULL, hp_tensor_from(c, inputs, HP_FLOAT32, HP_INTS(ROWS, 2)));
    hp_tensor errors =
        hp_add(c, guesses, hp_tensor_from(c, negated_answers, HP_FLOAT32, HP_INTS(ROWS, 1)));
    *targets = ROWS;
    return hp_sum(c, hp_mul(c, errors, errors), NULL, 0, false);
}

int main(void) {
    hp_ctx *c;
    hp_module *model;
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_ctx_create(NULL,
                  &c); /* The first error sticks, so one check at the end covers every call. */
    hp_job_join(c, NULL);
    hp_module_create(c, NULL, NULL, network, NULL, &model);
    hp_linear_create(c, model, "hidden", 2, HIDDEN, NULL, NULL);
    hp_linear_create(c, model, "out", HIDDEN, 1, NULL, NULL);
    hp_adamw_create(c, model, 0.02, NULL, &optimizer);
    hp_trainer_options options = {sizeof options, .micro_batches = MICRO_BATCHES};
    hp_trainer_create(c, optimizer, summed_loss, model, &options, &trainer);

    hp_step_report report = {sizeof report};
    while (hp_trainer_steps_done(trainer) < STEPS && hp_trainer_step(c, trainer, &report) == HP_OK)
        if (hp_job_leads(c) && report.step % 100 == 0)
            printf("step %" PRId64 ": loss %.5f\n", report.step, report.loss);

    hp_run_report run = {sizeof run};
    hp_status status = hp_trainer_finish(c, trainer, &run);
    if (status != HP_OK)
        fprintf(stderr, "%s\n", hp_error(c));
    else if (hp_job_leads(c))
        printf("weights %016" PRIx64 "\n", run.weights_hash);
    hp_ctx_destroy(c);
    return status != HP_OK;
}
