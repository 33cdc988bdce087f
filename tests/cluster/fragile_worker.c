/* A program of the kind that users write, with dropout, running statistics, evaluations and saves,
 * to which things happen at exact moments. Each worker prints the hash of the weights at the end.
 *
 *   MESH, ZERO   its plan, if any
 *   UNUSED_MESH  a mesh that it makes for no plan
 *   FOLDER       for checkpoints, every 4 steps and at the end
 *   METRICS      the file for its metrics
 *   RECORDED     the name that the metrics give the validation loss
 *   MISHAPS      as in "1 kill step 5; 0 stop evaluation 6": a rank, what happens to its first
 *                process, where, and after how many steps
 *   HP_DEVICE    where it computes. To `unplug` that takes an HP_DEVICE_FAULT_FILE
 *   GATE         a file for which a worker that dawdles waits
 *   BAD_STEPS    as in "3 5": from and up to which the data has an infinity
 *   MEDDLES      if set, it sets the learning rate before each step
 *   COUNTS       if set, it counts in a buffer before each step
 *   REDUCES      if set, it makes an all-reduce of its own after each step
 *   AVERAGES     if set, it keeps a moving average of some weights in a buffer after each step
 *   SLOW_STEP    a step in which it asks to stop, and computes until there is a GATE
 *   LAYOUT       of a DTensor that it makes at the start, and reads after every step */
#include <fcntl.h>
#include <hp/hp.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 12, MICRO_BATCHES = 8, ROWS = 4, WIDTH = 7, BLOCKS = 4, LINE_SIZE = 128 };
enum { EVALUATION_INTERVAL = 3, CHECKPOINT_INTERVAL = 4, AUDIT_INTERVAL = 2 };
enum { GATE_MICROSECONDS = 10000 };

static hp_module *model;
static hp_trainer *trainer;
static bool is_spared; /* as a newcomer, or since something has happened to it already */

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static bool is_due(const hp_ctx *c, const char *what, const char *where) {
    char wanted[LINE_SIZE];
    char listed[LINE_SIZE];
    snprintf(wanted, sizeof wanted, " %" PRId64 " %s %s %" PRId64 ";", hp_job_rank(c), what, where,
             hp_trainer_steps_done(trainer));
    snprintf(listed, sizeof listed, " %s;", setting("MISHAPS", ""));
    bool strikes = trainer && !is_spared && strstr(listed, wanted);
    is_spared = is_spared || strikes;
    return strikes;
}

static bool is_gate_open(void) {
    usleep(GATE_MICROSECONDS);
    return access(setting("GATE", "."), F_OK) == 0;
}

/* Learns that a worker has gone, and does not return until the gate opens. */
static void dawdle(hp_ctx *c) {
    hp_comm_barrier(c, NULL);
    while (!is_gate_open())
        continue;
}

static void compute_while_asked_to_stop(hp_ctx *c) {
    hp_trainer_request_stop(trainer);
    while (!is_gate_open())
        hp_drop(c, hp_relu(c, hp_arange(c, 0, WIDTH)));
}

static void risk(hp_ctx *c, const char *where) {
    if (is_due(c, "kill", where))
        raise(SIGKILL);
    if (is_due(c, "stop", where))
        raise(SIGSTOP);
    if (is_due(c, "unplug", where))
        close(creat(setting("HP_DEVICE_FAULT_FILE", ""), S_IRUSR));
    if (is_due(c, "dawdle", where))
        dawdle(c);
    if (is_due(c, "fail", where))
        hp_fail(c, HP_ERROR_FILE, "the data has gone");
    if (is_due(c, "flip", where))
        hp_tensor_write(c, hp_parameter(c, model, "out.bias"), &(float){3}, HP_FLOAT32, 1);
}

static hp_tensor block(hp_ctx *c, hp_module *m, hp_tensor x) {
    hp_tensor hidden = hp_call(c, m, "norm", hp_call(c, m, "linear", x));
    return hp_add(c, x, hp_call(c, m, "dropout", hp_gelu_tanh(c, hidden)));
}

static hp_tensor network(hp_ctx *c, hp_module *m, hp_tensor x) {
    for (char name[] = "b0"; name[1] < '0' + BLOCKS; name[1]++)
        x = hp_call(c, m, name, x);
    return hp_call(c, m, "out", x);
}

static bool is_bad(int64_t step) {
    char *rest;
    long first = strtol(setting("BAD_STEPS", "0 0"), &rest, 10);
    return step + 1 >= first && step + 1 <= strtol(rest, NULL, 10);
}

static hp_tensor summed_loss(hp_ctx *c, void *where, int64_t step, int64_t index,
                             int64_t *targets) {
    risk(c, where);
    if (trainer && step + 1 == strtol(setting("SLOW_STEP", "0"), NULL, 10))
        compute_while_asked_to_stop(c);
    float x[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++)
        x[i] = sinf((float)((step * MICRO_BATCHES + index) * ROWS * WIDTH + i));
    hp_tensor guess =
        hp_call(c, model, NULL, hp_tensor_from(c, x, HP_FLOAT32, HP_INTS(ROWS, WIDTH)));
    hp_tensor error = hp_add(c, guess, hp_number(c, is_bad(step) && index == 1 ? INFINITY : 1));
    *targets = ROWS;
    return hp_sum(c, hp_mul(c, error, error), NULL, 0, false);
}

static void build_model(hp_ctx *c) {
    hp_module_create(c, NULL, NULL, network, NULL, &model);
    for (char name[] = "b0"; name[1] < '0' + BLOCKS; name[1]++) {
        hp_module *added;
        hp_module_create(c, model, name, block, NULL, &added);
        hp_linear_create(c, added, "linear", WIDTH, WIDTH, NULL, NULL);
        hp_batch_norm_create(c, added, "norm", WIDTH, NULL, NULL);
        hp_dropout_create(c, added, "dropout", 0.25, NULL);
    }
    hp_linear_create(c, model, "out", WIDTH, 1, NULL, NULL);
    hp_module_add_buffer(c, model, "count", HP_INTS(1), NULL);
    hp_module_add_buffer(c, model, "average", HP_INTS(1, WIDTH), NULL);
    if (getenv("UNUSED_MESH"))
        hp_job_mesh(c, NULL, getenv("UNUSED_MESH"));
    if (!getenv("MESH"))
        return;
    hp_parallel_plan plan = {sizeof plan,
                             .mesh = hp_job_mesh(c, NULL, getenv("MESH")),
                             .zero = strtol(setting("ZERO", "0"), NULL, 10),
                             .blocks = "b?",
                             .example = summed_loss,
                             .payload = (char *)"tracing"};
    hp_parallel_apply(c, model, &plan);
}

static void evaluate(hp_ctx *c) {
    hp_evaluation found = {sizeof found};
    hp_module_set_training(model, false);
    hp_module_evaluate(c, model, summed_loss, (char *)"evaluation", MICRO_BATCHES, &found);
    hp_module_set_training(model, true);
    if (found.targets > 0)
        hp_trainer_record(c, trainer, setting("RECORDED", "val_loss"), found.loss);
}

static hp_tensor make_kept(hp_ctx *c) {
    hp_tensor whole = hp_arange(c, 0, WIDTH);
    if (!getenv("LAYOUT"))
        return whole;
    return hp_dtensor_distribute(c, whole,
                                 hp_layout_parse(c, hp_job_mesh(c, NULL, NULL), getenv("LAYOUT")));
}

static hp_status step(hp_ctx *c, hp_optimizer *optimizer) {
    double rate = 0.001 * (double)(hp_trainer_steps_done(trainer) + 1);
    if (getenv("MEDDLES"))
        hp_optimizer_set_group(c, optimizer, "*",
                               &(hp_optimizer_group_options){sizeof(hp_optimizer_group_options),
                                                             .learning_rate = &rate});
    hp_tensor count = hp_buffer(c, model, "count");
    if (getenv("COUNTS"))
        hp_tensor_write(c, count, &(double){hp_tensor_item(c, count) + 1}, HP_FLOAT64, 1);
    return hp_trainer_step(c, trainer, NULL);
}

static void follow_up_step(hp_ctx *c) {
    if (getenv("REDUCES")) {
        int64_t workers = 1;
        hp_comm_all_reduce(c, &workers, &workers, 1, HP_INT64, HP_COMM_SUM, NULL);
    }
    if (!getenv("AVERAGES"))
        return;
    hp_scope_begin(c);
    hp_tensor weight = hp_detach(c, hp_parameter(c, model, "out.weight"));
    hp_buffer_update(c, hp_buffer(c, model, "average"), 0.5, hp_mul(c, weight, hp_number(c, 0.5)));
    hp_scope_end(c);
    risk(c, "averaged");
    if (getenv("REDUCES"))
        hp_comm_barrier(c, NULL);
}

static void train(hp_ctx *c, hp_optimizer *optimizer, hp_checkpoints *checkpoints) {
    hp_tensor kept = make_kept(c);
    evaluate(c);
    while (hp_trainer_steps_done(trainer) < STEPS && step(c, optimizer) == HP_OK) {
        hp_tensor_count(c, kept);
        risk(c, "between");
        follow_up_step(c);
        if (hp_trainer_steps_done(trainer) % EVALUATION_INTERVAL == 0)
            evaluate(c);
    }
    risk(c, "saving");
    if (checkpoints)
        hp_checkpoints_save(c, checkpoints, model, optimizer, NULL);
    risk(c, "finishing");
    hp_run_report run = {sizeof run};
    if (hp_trainer_finish(c, trainer, &run) == HP_OK)
        printf("weights %016" PRIx64 "\n", run.weights_hash);
}

int main(void) {
    hp_ctx *c;
    hp_optimizer *optimizer;
    hp_checkpoints *checkpoints = NULL;
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), .device = "env"}, &c);
    hp_job_join(c, NULL);
    is_spared = hp_job_is_newcomer(c);
    build_model(c);
    hp_adamw_create(c, model, 0.01, NULL, &optimizer);
    if (getenv("FOLDER"))
        hp_checkpoints_create(c, getenv("FOLDER"), NULL, &checkpoints);
    if (hp_checkpoints_step(checkpoints) >= 0)
        hp_checkpoints_load(c, checkpoints, model, optimizer);
    hp_trainer_options options = {
        sizeof options,
        .micro_batches = MICRO_BATCHES,
        .metrics = getenv("METRICS"),
        .checkpoints = checkpoints,
        .checkpoint_every = checkpoints ? CHECKPOINT_INTERVAL : 0,
        .saving = &(hp_checkpoints_save_options){sizeof(hp_checkpoints_save_options), .waits = 1},
        .audit_every = AUDIT_INTERVAL};
    hp_trainer_create(c, optimizer, summed_loss, (char *)"step", &options, &trainer);
    train(c, optimizer, checkpoints);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
