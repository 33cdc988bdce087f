/* A worker with three weights, a, b and c, all 1, that plays the scenario named by its argument.
 * Each rank prints the step's loss and norm, and the weights after it. */
#include <hp/hp.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *scenario;
static hp_module *model;

static bool plays(const char *name) {
    return strcmp(scenario, name) == 0;
}

static hp_tensor times(hp_ctx *c, const char *weight, double factor) {
    return hp_sum(c, hp_mul(c, hp_parameter(c, model, weight), hp_number(c, factor)), NULL, 0,
                  false);
}

/* Micro-batches [4], [1, 1, 1] and one that is all masked, with the loss a * x for each token. */
static hp_tensor uneven_loss(hp_ctx *c, int64_t index, int64_t *targets) {
    *targets = (const int64_t[]){1, 3, 0}[index];
    return index == 2 ? hp_number(c, 0) : times(c, "a", index == 0 ? 4 : 3);
}

static hp_status times_a(hp_ctx *c, void *payload, const hp_tensor *inputs, int64_t input_count,
                         hp_tensor *outputs, int64_t output_count) {
    (void)payload;
    (void)input_count;
    (void)output_count;
    outputs[0] = hp_mul(c, hp_parameter(c, model, "a"), inputs[0]);
    return hp_check(c);
}

/* a * (a * x), each product in a block of its own. */
static hp_tensor recomputed_loss(hp_ctx *c, double x) {
    hp_tensor y = hp_full(c, x, HP_FLOAT32, HP_INTS(1));
    for (int i = 0; i < 2; i++)
        hp_recompute(c, &(hp_callback){sizeof(hp_callback), .function = times_a}, &y, 1, &y, 1,
                     NULL);
    return y;
}

/* Each process adds a number of its own. With 100 it freezes first, and with 2 it waits for a file.
 */
static hp_tensor gift_loss(hp_ctx *c) {
    const char *gift = getenv("GIFT");
    const char *gate = getenv("GATE");
    if (!gift || !gate)
        return NULL;
    if (strcmp(gift, "100") == 0)
        raise(SIGSTOP);
    if (strcmp(gift, "2") == 0)
        fprintf(stderr, "at the gate\n");
    while (strcmp(gift, "2") == 0 && access(gate, F_OK) != 0)
        usleep(1000);
    return times(c, "a", strtod(gift, NULL));
}

static hp_tensor summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)payload;
    (void)step;
    if (plays("uneven"))
        return uneven_loss(c, index, targets);
    *targets = 1;
    if (plays("gift"))
        return gift_loss(c);
    if (plays("recompute"))
        return recomputed_loss(c, (double)index + 1);
    if (plays("reseed")) {
        double noise = hp_tensor_item(c, hp_random_normal(c, HP_FLOAT32, NULL, 0));
        hp_ctx_set_seed(c, 5);
        return times(c, "a", noise);
    }
    if (index == 0)
        return times(c, "a", 2);
    if (plays("error"))
        hp_add(c, hp_arange(c, 0, 2), hp_arange(c, 0, 3));
    if (plays("fatal"))
        raise(SIGKILL);
    if (plays("stuck"))
        pause();
    if (plays("slow"))
        sleep(3);
    return times(c, "b", plays("overflow") ? INFINITY : 4);
}

static void build_model(hp_ctx *c) {
    bool is_odd = hp_job_rank(c) == 1;
    hp_init one = {sizeof one, .center = plays("recompute") ? 3 : 1};
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "a", HP_INTS(1), &one);
    hp_module_add_parameter(c, model, "b", HP_INTS(plays("shape") && is_odd ? 2 : 1), &one);
    one.dtype = plays("dtype") && is_odd ? HP_FLOAT64 : HP_FLOAT32;
    one.center += plays("weights") && is_odd;
    hp_module_add_parameter(c, model, "c", HP_INTS(1), &one);
    if (plays("extra") && is_odd)
        hp_module_add_parameter(c, model, "d", HP_INTS(1), &one);
    if (plays("frozen"))
        hp_tensor_set_requires_grad(c, hp_parameter(c, model, is_odd ? "b" : "c"), false);
}

static void train(hp_ctx *c, hp_trainer *trainer) {
    bool is_odd = hp_job_rank(c) == 1;
    hp_step_report report = {sizeof report};
    hp_trainer_step(c, trainer, &report);
    for (int more = 0; plays("overflow") && more < 3; more++)
        hp_trainer_step(c, trainer, NULL);
    if (plays("longer") && is_odd)
        hp_trainer_step(c, trainer, NULL);
    if (plays("vanish"))
        _exit(0);
    if (plays("drift") && is_odd)
        hp_tensor_write(c, hp_parameter(c, model, "c"), &(float){5}, HP_FLOAT32, 1);
    if (hp_trainer_finish(c, trainer, NULL) != HP_OK)
        return;
    printf("%.6f %.6f", report.loss, report.grad_norm);
    for (int64_t i = 0; i < 3; i++)
        printf(" %.4f", hp_tensor_item(c, hp_module_parameter_at(c, model, i, NULL)));
    printf("\n");
}

int main(int argc, char **argv) {
    scenario = argv[argc - 1];
    hp_ctx *c;
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    build_model(c);
    /* With this epsilon a weight moves by 0.1 * (1 + g / (g + 1)), which shows its gradient. */
    hp_adamw_create(
        c, model, 0.1,
        &(hp_optimizer_options){sizeof(hp_optimizer_options), .weight_decay = 1, .epsilon = 1},
        &optimizer);
    hp_trainer_create(
        c, optimizer, summed_loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = plays("uneven") ? 3 : 2},
        &trainer);
    if (!(plays("quitter") && hp_job_rank(c) == 1))
        train(c, trainer);
    if (plays("second")) {
        hp_module_create(c, NULL, NULL, NULL, NULL, &model);
        hp_module_add_parameter(c, model, "a", HP_INTS(7), NULL);
        hp_module_add_parameter(c, model, "b", HP_INTS(7), NULL);
        hp_adamw_create(c, model, 0.5, NULL, &optimizer);
        hp_trainer_create(c, optimizer, summed_loss, NULL, NULL, &trainer);
        hp_trainer_step(c, trainer, NULL);
    }
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
