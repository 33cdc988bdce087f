/* A whole worker, which fits y = sin(3a) * b. Run it alone or with `hpctl run -n 2 -- regression`:
 * it prints the same hash on any number of workers. */
#include <hp/hp.h>
#include <math.h>
#include <stdio.h>

enum { STEPS = 500, MICRO_BATCHES = 4, ROWS = 32, HIDDEN = 64 };

static hp_tensor network(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_call(c, m, "out", hp_gelu_tanh(c, hp_call(c, m, "hidden", x)));
}

/* The data depends on (step, i) alone, so any worker can compute any micro-batch, or redo it. */
static hp_tensor summed_loss(hp_ctx *c, void *model, int64_t step, int64_t i, int64_t *targets) {
    float x[ROWS][2];
    float y[ROWS];
    for (int row = 0; row < ROWS; row++) {
        float sample = (float)((step * MICRO_BATCHES + i) * ROWS + row);
        x[row][0] = sinf(sample);
        x[row][1] = cosf(sqrtf(2) * sample);
        y[row] = sinf(3 * x[row][0]) * x[row][1];
    }
    hp_tensor guess = hp_call(c, model, NULL, hp_tensor_from(c, x, HP_FLOAT32, HP_INTS(ROWS, 2)));
    *targets = ROWS;
    return hp_mse_loss(c, guess, hp_tensor_from(c, y, HP_FLOAT32, HP_INTS(ROWS, 1)),
                       &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

int main(void) {
    hp_ctx *c; /* The first error sticks to it, so one check at the end covers every call. */
    hp_module *model;
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    hp_module_create(c, NULL, NULL, network, NULL, &model);
    hp_linear_create(c, model, "hidden", 2, HIDDEN, NULL, NULL);
    hp_linear_create(c, model, "out", HIDDEN, 1, NULL, NULL);
    hp_adamw_create(c, model, 0.02, NULL, &optimizer);
    hp_trainer_options options = {sizeof options, .micro_batches = MICRO_BATCHES};
    hp_trainer_create(c, optimizer, summed_loss, model, &options, &trainer);

    hp_step_report report = {.size = sizeof report};
    while (hp_trainer_steps_done(trainer) < STEPS && hp_trainer_step(c, trainer, &report) == HP_OK)
        if (hp_job_leads(c) && report.step % 100 == 0)
            printf("step %d: loss %.5f\n", (int)report.step, report.loss);

    hp_run_report run = {.size = sizeof run};
    hp_status status = hp_trainer_finish(c, trainer, &run);
    bool failed = status != HP_OK && status != HP_DISMISSED; /* as after `hpctl drain` */
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    else if (status == HP_OK && hp_job_leads(c))
        printf("weights %016llx\n", (unsigned long long)run.weights_hash);
    hp_ctx_destroy(c);
    return failed;
}
