/* A recommender whose user and item tables are split by rows over the mesh's `tp` axis. It learns
 * likes that come from hidden factors. Ctrl-C saves to FOLDER, and a run on any mesh resumes there.
 *
 *   recommender MESH FOLDER [STEPS]
 *   hpctl run -n 4 --min-workers 2 -- recommender dp=2,tp=2 saved
 *
 * For one size of `tp` the hash is the same on any `dp`, and after a stop or a lost worker. */
#include <hp/hp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { USERS = 20000, ITEMS = 5000, WIDTH = 32, HIDDEN = 16, FACTORS = 2 };
enum { STEPS = 300, MICRO_BATCHES = 4, ROWS = 1024, REPORT_EVERY = 50 };
enum { EXIT_STOPPED = 3 }; /* which `hpctl run` takes for "stopped before its end, and saved" */

static hp_trainer *trainer; /* for the signal handler */

static void request_stop(int signal_number) {
    (void)signal_number;
    // NOLINTNEXTLINE(bugprone-signal-handler): its contract lets a handler call it
    hp_trainer_request_stop(trainer);
}

/* SplitMix64, by Steele, Lea and Flood. */
static uint64_t scramble(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/* From -1 to 1. Items are numbered after the users. */
static double hidden_factor(int64_t owner, int factor) {
    return (double)(scramble(owner * FACTORS + factor) % 2001) / 1000 - 1;
}

static bool likes(int64_t user, int64_t item) {
    double affinity = 0;
    for (int factor = 0; factor < FACTORS; factor++)
        affinity += hidden_factor(user, factor) * hidden_factor(USERS + item, factor);
    return affinity > 0;
}

/* From pairs [rows, 2] of a user and an item to logits [rows, 1]. */
static hp_tensor score(hp_ctx *c, hp_module *m, hp_tensor pairs) {
    hp_tensor user = hp_call(c, m, "users", hp_select(c, pairs, 1, 0));
    hp_tensor item = hp_call(c, m, "items", hp_select(c, pairs, 1, 1));
    hp_tensor dot = hp_sum(c, hp_mul(c, user, item), HP_INTS(1), true);
    hp_tensor hidden = hp_call(c, m, "hidden", hp_cat(c, HP_TENSORS(user, item), 1));
    return hp_add(c, dot, hp_call(c, m, "out", hp_relu(c, hidden)));
}

static hp_tensor summed_loss(hp_ctx *c, void *model, int64_t step, int64_t i, int64_t *targets) {
    int64_t pairs[ROWS][2];
    float liked[ROWS];
    for (int row = 0; row < ROWS; row++) {
        uint64_t draw = scramble(scramble((step * MICRO_BATCHES + i) * ROWS + row));
        pairs[row][0] = (int64_t)(draw % USERS);
        pairs[row][1] = (int64_t)(draw / USERS % ITEMS);
        liked[row] = likes(pairs[row][0], pairs[row][1]);
    }
    hp_tensor ids = hp_tensor_from(c, pairs, HP_INT64, HP_INTS(ROWS, 2));
    hp_tensor labels = hp_tensor_from(c, liked, HP_FLOAT32, HP_INTS(ROWS, 1));
    hp_loss_options summed = {sizeof summed, .reduction = HP_LOSS_SUM};
    *targets = ROWS;
    return hp_binary_cross_entropy_with_logits(c, hp_call(c, model, NULL, ids), labels, &summed);
}

/* An evaluation's step is 0, whose ratings are trained on. Those of step -1 are not. */
static hp_tensor fresh_loss(hp_ctx *c, void *model, int64_t step, int64_t i, int64_t *targets) {
    return summed_loss(c, model, step - 1, i, targets);
}

/* It is built on meta, so that a worker makes only its own rows. */
static hp_module *build_model(hp_ctx *c, hp_mesh *mesh) {
    hp_init small = {sizeof small, .kind = HP_INIT_NORMAL, .spread = 0.05};
    hp_layer_options table = {sizeof table, .weight = &small};
    hp_module *model;
    hp_init_on_device_begin(c, "meta", true);
    hp_module_create(c, NULL, NULL, score, NULL, &model);
    hp_embedding_create(c, model, "users", USERS, WIDTH, &table, NULL);
    hp_embedding_create(c, model, "items", ITEMS, WIDTH, &table, NULL);
    hp_linear_create(c, model, "hidden", 2 * WIDTH, HIDDEN, NULL, NULL);
    hp_linear_create(c, model, "out", HIDDEN, 1, NULL, NULL);
    hp_init_on_device_end(c);

    hp_parallel_split(c, model, "users", HP_SPLIT_VOCABULARY, NULL);
    hp_parallel_split(c, model, "items", HP_SPLIT_VOCABULARY, NULL);
    hp_parallel_plan plan = {sizeof plan, .mesh = mesh};
    hp_parallel_apply(c, model, &plan);
    hp_module_to_empty(c, model, NULL, true);
    hp_module_init_parameters(c, model);
    return model;
}

/* Gives whether it has taken any step. */
static bool train(hp_ctx *c, hp_module *model, int64_t steps) {
    hp_step_report report = {.size = sizeof report};
    while (hp_trainer_steps_done(trainer) < steps && !report.should_stop) {
        if (hp_trainer_step(c, trainer, &report) != HP_OK)
            return false;
        if (report.step % REPORT_EVERY != 0)
            continue;
        hp_evaluation fresh = {.size = sizeof fresh};
        hp_module_evaluate(c, model, fresh_loss, model, MICRO_BATCHES, &fresh);
        if (hp_job_leads(c) && fresh.targets > 0)
            printf("step %d: loss %.4f, validation %.4f\n", (int)report.step, report.loss,
                   fresh.loss);
    }
    return report.step > 0;
}

int main(int argc, char **argv) {
    char *rest = "";
    int64_t steps = argc == 4 ? strtoll(argv[3], &rest, 10) : STEPS;
    if (argc < 3 || argc > 4 || steps < 1 || *rest) {
        fputs("usage: recommender MESH FOLDER [STEPS]\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);

    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    hp_module *model = build_model(c, hp_job_mesh(c, NULL, argv[1]));
    hp_optimizer *optimizer;
    hp_adamw_create(c, model, 0.02, NULL, &optimizer);
    hp_checkpoints *saved;
    hp_checkpoints_create(c, argv[2], NULL, &saved);
    if (hp_checkpoints_step(saved) >= 0)
        hp_checkpoints_load(c, saved, model, optimizer);
    hp_trainer_options options = {sizeof options, .micro_batches = MICRO_BATCHES,
                                  .checkpoints = saved, .checkpoint_every = 100, .steps = steps};
    hp_trainer_create(c, optimizer, summed_loss, model, &options, &trainer);

    signal(SIGINT, request_stop);
    signal(SIGTERM, request_stop);
    if (train(c, model, steps))
        hp_checkpoints_save(c, saved, model, optimizer, NULL);
    hp_run_report run = {.size = sizeof run};
    hp_status status = hp_trainer_finish(c, trainer, &run);
    bool failed = status != HP_OK && status != HP_DISMISSED;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    else if (status == HP_OK && hp_job_leads(c))
        printf("saved step %d, weights %016llx\n", (int)hp_trainer_steps_done(trainer),
               (unsigned long long)run.weights_hash);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    bool is_stopped = status == HP_OK && hp_trainer_steps_done(trainer) < steps;
    hp_ctx_destroy(c);
    return is_stopped ? EXIT_STOPPED : failed;
}
