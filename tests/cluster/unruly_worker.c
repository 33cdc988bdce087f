/* A training program that does what makes a worker hard to keep in a job. It takes the locale of
 * its environment. Each worker prints the steps and the hash of the weights at the end.
 *
 *   STEPS        how many; or
 *   RUN          a file: it says "running" after a step, and stops once that file is gone
 *   MESH, ZERO   its plan, if any
 *   FOLDER       for checkpoints, every 4 steps and at the end
 *   HABITS       as in "1 hang step 5; 0 die evaluation 6": a rank, what its first process does,
 *                where, and after how many steps
 *   HOLD         a file: a hang and a forked child last for as long as it is there */
#include <hp/hp.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MICRO_BATCHES = 6, WIDTH = 32, LINE_SIZE = 128, NAP_MICROSECONDS = 10000 };
enum { EVALUATION_INTERVAL = 3, CHECKPOINT_INTERVAL = 4 };

static hp_module *model;
static hp_trainer *trainer;
static bool is_reformed; /* it has had its turn, or has come as a newcomer */

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static bool is_there(const char *variable) {
    return access(setting(variable, ""), F_OK) == 0;
}

static void hang(void) {
    while (is_there("HOLD"))
        usleep(NAP_MICROSECONDS);
}

/* The child lets go of the output, for whose end a launcher would wait. */
static void fork_loader(void) {
    if (fork() != 0)
        return;
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    hang();
    _exit(EXIT_SUCCESS);
}

static void expect_success(hp_ctx *c, pid_t child) {
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        hp_fail(c, HP_ERROR_USER, "a child has failed");
}

/* One child runs another program, and one ends by way of the code that ends a worker. */
static void fork_helpers(hp_ctx *c) {
    pid_t child = fork();
    if (child == 0)
        _exit(execlp("true", "true", NULL));
    expect_success(c, child);
    child = fork();
    if (child == 0) {
        bool is_refused = hp_comm_barrier(c, NULL) == HP_ERROR_STATE;
        hp_job_leave(c);
        hp_ctx_destroy(c);
        _exit(!is_refused);
    }
    expect_success(c, child);
}

static bool is_due(const hp_ctx *c, const char *what, const char *where) {
    char wanted[LINE_SIZE];
    snprintf(wanted, sizeof wanted, "%" PRId64 " %s %s %" PRId64 ";", hp_job_rank(c), what, where,
             hp_trainer_steps_done(trainer));
    char listed[LINE_SIZE];
    snprintf(listed, sizeof listed, "%s;", setting("HABITS", ""));
    bool strikes = trainer && !is_reformed && strstr(listed, wanted);
    is_reformed = is_reformed || strikes;
    return strikes;
}

static void indulge(hp_ctx *c, const char *where) {
    if (is_due(c, "hang", where))
        hang();
    if (is_due(c, "die", where))
        raise(SIGKILL);
    if (is_due(c, "load", where))
        fork_loader();
    if (is_due(c, "spawn", where))
        fork_helpers(c);
}

static void restore(hp_ctx *c, void *payload, hp_module *restored) {
    (void)payload;
    (void)restored;
    indulge(c, "rollback");
}

static hp_tensor network(hp_ctx *c, hp_module *m, hp_tensor x) {
    return hp_call(c, m, "b1", hp_gelu_tanh(c, hp_call(c, m, "b0", x)));
}

static hp_tensor summed_loss(hp_ctx *c, void *where, int64_t step, int64_t index,
                             int64_t *targets) {
    indulge(c, where);
    float x[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        x[i] = sinf((float)((step * MICRO_BATCHES + index) * WIDTH + i));
    hp_tensor input = hp_tensor_from(c, x, HP_FLOAT32, HP_INTS(1, WIDTH));
    hp_tensor error = hp_sub(c, hp_call(c, model, NULL, input), input);
    *targets = 1;
    return hp_sum(c, hp_mul(c, error, error), NULL, 0, false);
}

static void build_model(hp_ctx *c) {
    hp_module_create(c, NULL, NULL, network, NULL, &model);
    hp_linear_create(c, model, "b0", WIDTH, WIDTH, NULL, NULL);
    hp_linear_create(c, model, "b1", WIDTH, WIDTH, NULL, NULL);
    if (getenv("MESH"))
        hp_parallel_apply(c, model,
                          &(hp_parallel_plan){.size = sizeof(hp_parallel_plan),
                                              .mesh = hp_job_mesh(c, NULL, getenv("MESH")),
                                              .zero = strtol(setting("ZERO", "0"), NULL, 10),
                                              .blocks = "b?"});
}

static void follow_run(void) {
    static bool has_told;
    if (!has_told)
        fprintf(stderr, "running\n");
    has_told = true;
    usleep(NAP_MICROSECONDS);
    if (!is_there("RUN"))
        hp_trainer_request_stop(trainer);
}

static void train(hp_ctx *c, hp_optimizer *optimizer, hp_checkpoints *checkpoints) {
    int64_t steps = getenv("RUN") ? INT64_MAX : strtol(setting("STEPS", "8"), NULL, 10);
    hp_step_report report = {.size = sizeof report};
    hp_evaluation found = {.size = sizeof found};
    while (hp_trainer_steps_done(trainer) < steps && !report.should_stop &&
           hp_trainer_step(c, trainer, &report) == HP_OK) {
        if (getenv("RUN"))
            follow_run();
        if (hp_trainer_steps_done(trainer) % EVALUATION_INTERVAL == 0)
            hp_module_evaluate(c, model, summed_loss, (char *)"evaluation", MICRO_BATCHES, &found);
    }
    indulge(c, "saving");
    if (checkpoints)
        hp_checkpoints_save(c, checkpoints, model, optimizer, NULL);
    indulge(c, "finishing");
    hp_run_report run = {.size = sizeof run};
    if (hp_trainer_finish(c, trainer, &run) == HP_OK)
        printf("steps %" PRId64 " weights %016" PRIx64 "\n", hp_trainer_steps_done(trainer),
               run.weights_hash);
}

int main(void) {
    hp_ctx *c;
    hp_optimizer *optimizer;
    hp_checkpoints *checkpoints = NULL;
    if (!setlocale(LC_ALL, ""))
        return EXIT_FAILURE;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    is_reformed = hp_job_is_newcomer(c);
    build_model(c);
    hp_adamw_create(c, model, 0.01, NULL, &optimizer);
    if (getenv("FOLDER"))
        hp_checkpoints_create(c, getenv("FOLDER"), NULL, &checkpoints);
    if (hp_checkpoints_step(checkpoints) >= 0)
        hp_checkpoints_load(c, checkpoints, model, optimizer);
    hp_trainer_options options = {.size = sizeof options,
                                  .micro_batches = MICRO_BATCHES,
                                  .metrics = getenv("METRICS"),
                                  .checkpoints = checkpoints,
                                  .checkpoint_every = checkpoints ? CHECKPOINT_INTERVAL : 0,
                                  .restore = restore};
    hp_trainer_create(c, optimizer, summed_loss, (char *)"step", &options, &trainer);
    train(c, optimizer, checkpoints);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
