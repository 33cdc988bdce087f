/* A small convolutional network with batch norm, on Zalando's Fashion-MNIST.
 *
 *     apt-get install dataset-fashion-mnist
 *     hpctl run -n 2 -- fashion_cnn [STEPS [TEST_IMAGES]]
 *
 * Its weights and running statistics are the same on any number of workers. */
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#define FOLDER "/usr/share/datasets/fashion-mnist/"

enum { SIDE = 28, CLASSES = 10, TRAINING_IMAGES = 60000, TEST_IMAGES = 10000 };
enum { IMAGE_HEADER = 16, LABEL_HEADER = 8 }; /* bytes */
enum { MICRO_BATCH = 32, MICRO_BATCHES = 2, STEPS = 1800, TEST_BATCH = 250 };

typedef struct split {
    hp_tensor images; /* uint8 [count, 1, SIDE, SIDE] */
    hp_tensor labels; /* uint8 [count] */
} split;

typedef struct task {
    hp_module *model;
    split training;
} task;

static hp_tensor load(hp_ctx *c, const char *path, int header, const int64_t *shape, int64_t rank) {
    hp_tensor bytes = hp_full(c, 0, HP_UINT8, shape, rank);
    int count = (int)hp_tensor_count(c, bytes);
    gzFile file = gzopen(path, "rb");
    if (!file || gzseek(file, header, SEEK_SET) != header ||
        gzread(file, hp_tensor_data(c, bytes), (unsigned)count) != count)
        hp_fail(c, HP_ERROR_FILE, "cannot read " FOLDER "; install dataset-fashion-mnist");
    gzclose(file);
    return bytes;
}

static split load_split(hp_ctx *c, const char *images, const char *labels, int64_t count) {
    return (split){.images = load(c, images, IMAGE_HEADER, HP_INTS(count, 1, SIDE, SIDE)),
                   .labels = load(c, labels, LABEL_HEADER, HP_INTS(count))};
}

static split batch_of(hp_ctx *c, split all, int64_t first, int64_t count) {
    hp_tensor images =
        hp_div(c, hp_slice(c, all.images, 0, first, first + count, 1), hp_number(c, 255));
    return (split){.images = images, .labels = hp_slice(c, all.labels, 0, first, first + count, 1)};
}

static void add_stage(hp_ctx *c, hp_module *model, const char *name, int64_t inputs,
                      int64_t outputs) {
    hp_window_options same = {sizeof same, .same_padding = true};
    hp_layer_options conv = {sizeof conv, .no_bias = true, .window = &same};
    hp_module *stage;
    hp_module_create(c, model, name, NULL, NULL, &stage);
    hp_conv2d_create(c, stage, "conv", inputs, outputs, 3, 3, &conv, NULL);
    hp_batch_norm_create(c, stage, "norm", outputs, NULL, NULL);
    hp_max_pool2d_create(c, stage, "pool", 2, 2, NULL, NULL);
    hp_activation_create(c, stage, "relu", hp_relu, NULL);
}

static hp_module *build_model(hp_ctx *c) {
    hp_module *model;
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    add_stage(c, model, "first", 1, 16);
    add_stage(c, model, "second", 16, 32);
    hp_flatten_create(c, model, "flatten", NULL);
    hp_linear_create(c, model, "classify", 32 * (SIDE / 4) * (SIDE / 4), CLASSES, NULL, NULL);
    return model;
}

/* The files are already in a random order. */
static hp_tensor summed_loss(hp_ctx *c, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    const task *self = payload;
    split batch =
        batch_of(c, self->training, (step * MICRO_BATCHES + index) * MICRO_BATCH % TRAINING_IMAGES,
                 MICRO_BATCH);
    *targets = MICRO_BATCH;
    return hp_cross_entropy(c, hp_call(c, self->model, NULL, batch.images), batch.labels,
                            &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

static void train(hp_ctx *c, task *self, int64_t steps) {
    hp_schedule schedule = {sizeof schedule, .kind = HP_SCHEDULE_COSINE, .warmup = steps / 20,
                            .steps = steps};
    hp_optimizer_options sgd = {sizeof sgd, .schedule = &schedule, .weight_decay = 5e-4,
                                .momentum = 0.9};
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_sgd_create(c, self->model, 0.02, &sgd, &optimizer);
    hp_optimizer_set_group(c, optimizer, "*.norm.*",
                           &(hp_optimizer_group_options){sizeof(hp_optimizer_group_options),
                                                         .weight_decay = &(double){0}});
    hp_trainer_create(
        c, optimizer, summed_loss, self,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = MICRO_BATCHES},
        &trainer);
    hp_step_report report = {sizeof report};
    while (hp_trainer_steps_done(trainer) < steps && hp_trainer_step(c, trainer, &report) == HP_OK)
        if (hp_job_leads(c) && report.step % 200 == 0)
            printf("step %d: loss %.3f\n", (int)report.step, report.loss);
    hp_run_report run = {sizeof run};
    if (hp_trainer_finish(c, trainer, &run) == HP_OK && hp_job_leads(c))
        printf("weights %016llx\n", (unsigned long long)run.weights_hash);
}

static void test(hp_ctx *c, hp_module *model, int64_t count) {
    split all = load_split(c, FOLDER "t10k-images-idx3-ubyte.gz",
                           FOLDER "t10k-labels-idx1-ubyte.gz", count);
    hp_module_set_training(model, false);
    hp_ctx_set_grad_enabled(c, false);
    double right = 0;
    for (int64_t first = 0; first < count; first += TEST_BATCH) {
        hp_scope_begin(c);
        split batch = batch_of(c, all, first, TEST_BATCH);
        hp_tensor guesses = hp_argmax(c, hp_call(c, model, NULL, batch.images), 1, false);
        right += hp_tensor_item(c, hp_sum(c, hp_eq(c, guesses, batch.labels), NULL, 0, false));
        hp_scope_end(c);
    }
    if (hp_check(c) == HP_OK)
        printf("test accuracy %.2f%%\n", 100 * right / (double)count);
}

int main(int argc, char **argv) {
    int64_t steps = argc > 1 ? strtoll(argv[1], NULL, 10) : STEPS;
    int64_t tested = argc > 2 ? strtoll(argv[2], NULL, 10) : TEST_IMAGES;
    if (steps < 1 || tested < 1 || tested > TEST_IMAGES) {
        fprintf(stderr, "Usage: fashion_cnn [STEPS [TEST_IMAGES]]\n");
        return 2;
    }
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    task self = {.model = build_model(c)};
    self.training = load_split(c, FOLDER "train-images-idx3-ubyte.gz",
                               FOLDER "train-labels-idx1-ubyte.gz", TRAINING_IMAGES);
    train(c, &self, steps);
    hp_job_leave(c);
    if (hp_job_leads(c))
        test(c, self.model, tested);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    hp_ctx_destroy(c);
    return failed;
}
