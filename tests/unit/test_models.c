/* The models against `transformers` and PyTorch's AdamW. tests/parity/make_model_goldens.py has the
 * other side, with the same settings. */
#include <stdio.h>

#include "support/golden.h"

enum { LENGTH = 29, MICRO_BATCH = 2, MICRO_BATCHES = 3, STEPS = 10 };
static const double TOLERANCE = 1e-4;

/* Softmax ignores the keys' bias, so its gradient is nothing but rounding error. With an epsilon of
 * 1e-8 Adam turns that into steps, on which PyTorch's own float32 and float64 runs disagree. So
 * that bias is compared only under an epsilon that keeps it still. */
static const struct {
    const char *folder;
    double epsilon;
    bool key_bias_is_noise;
} VARIANTS[] = {{"gpt2", 1e-8, true},
                {"gpt2-untied", 1e-5},
                {"llama", 1e-8},
                {"llama-biased", 1e-5},
                {"qwen2", 1e-5}};

static golden goldens;
static hp_module *model;
static hp_dataset *data;

static int count_variants(void) {
    return COUNT_OF(VARIANTS);
}

static void load(const char *variant) {
    goldens = golden_open(phrase_format(GOLDENS "/%s.safetensors", variant).text);
    hp_model_create(c, phrase_format(GOLDENS "/%s", variant).text, NULL, &model);
    hp_dataset_create(c, GOLDENS "/text.txt", LENGTH,
                      &(hp_dataset_options){sizeof(hp_dataset_options), .in_order = true}, &data);
    EXPECT_OK();
    ck_assert_str_eq(phrase_format("%d", (int)hp_module_parameter_count(c, model)).text,
                     golden_note(&goldens, "parameters"));
    for (int64_t i = 0; i < hp_module_parameter_count(c, model); i++) {
        static float values[1 << 14];
        const char *path;
        hp_tensor weight = hp_module_parameter_at(c, model, i, &path);
        hp_tensor_read(c, golden_tensor(&goldens, "start/%s", path), values, HP_FLOAT32,
                       hp_tensor_count(c, weight));
        hp_tensor_write(c, weight, values, HP_FLOAT32, hp_tensor_count(c, weight));
        ck_assert_msg(hp_check(c) == HP_OK, "%s: %s", path, hp_error(c));
    }
}

static hp_tensor loss_of(int64_t first, int64_t count, hp_loss_reduction reduction) {
    hp_tensor tokens;
    hp_tensor targets;
    hp_dataset_read(c, data, first, count, &tokens, &targets, NULL);
    return hp_cross_entropy(c, hp_call(c, model, NULL, tokens), targets,
                            &(hp_loss_options){sizeof(hp_loss_options), .reduction = reduction});
}

static hp_tensor without_keys(hp_tensor bias) {
    hp_tensor parts[3];
    hp_split(c, bias, 0, NULL, parts, 3);
    return hp_cat(c, (hp_tensor[]){parts[0], parts[2]}, 2, 0);
}

/* Each tensor is judged against its own largest element. */
static void expect_every_parameter(const char *group, bool gradients, bool skip_key_bias) {
    double worst = 0;
    for (int64_t i = 0; i < hp_module_parameter_count(c, model); i++) {
        const char *path;
        hp_tensor weight = hp_module_parameter_at(c, model, i, &path);
        hp_tensor ours = gradients ? hp_tensor_grad(c, weight) : weight;
        hp_tensor theirs = golden_tensor(&goldens, "%s/%s", group, path);
        bool is_partial = skip_key_bias && strstr(path, "c_attn.bias");
        double error = is_partial ? relative_error(without_keys(ours), without_keys(theirs), 0)
                                  : relative_error(ours, theirs, 0);
        ck_assert_msg(error < TOLERANCE, "%s/%s is off by %g", group, path, error);
        worst = fmax(worst, error);
    }
    printf("largest relative error in %s: %.2g\n", group, worst);
    fflush(stdout);
}

TEST_EACH(the_loss_and_every_gradient_match, count_variants) {
    load(VARIANTS[_i].folder);
    hp_tensor loss = loss_of(0, (int64_t)MICRO_BATCH * MICRO_BATCHES, HP_LOSS_MEAN);
    hp_backward(c, loss);
    ck_assert_double_eq_tol(hp_tensor_item(c, loss),
                            hp_tensor_item(c, golden_tensor(&goldens, "loss/0")), TOLERANCE);
    expect_every_parameter("grad", true, false);
}

/* ---- Records end to end, against the same with padding: tests/parity/make_packed_goldens.py ----
 */

typedef enum packed_way { PLAIN, RECOMPUTED, HEAD_IS_CALLED, PACKED_WAYS } packed_way;

static int count_packed(void) {
    return 2 * PACKED_WAYS;
}

static hp_status count_call(hp_ctx *context, void *calls, const hp_tensor *inputs,
                            int64_t input_count, hp_tensor *outputs, int64_t output_count) {
    (void)inputs;
    (void)input_count;
    (void)outputs;
    (void)output_count;
    ++*(int *)calls;
    return hp_check(context);
}

TEST_EACH(packed_records_have_the_loss_and_gradients_of_padded_ones, count_packed) {
    const char *variant = _i % 2 ? "llama" : "gpt2";
    packed_way way = _i / 2;
    static int head_calls;
    head_calls = 0;
    load(variant);
    golden_close(&goldens);
    goldens = golden_open(phrase_format(GOLDENS "/%s-packed.safetensors", variant).text);
    if (way == RECOMPUTED)
        hp_recompute_wrap(c, model, _i % 2 ? "model.layers.*" : "transformer.h.*", NULL);
    hp_callback counter = {.size = sizeof counter, .function = count_call, .payload = &head_calls};
    if (way == HEAD_IS_CALLED)
        hp_module_add_hook(c, hp_module_child(c, model, "lm_head"), HP_BEFORE_FORWARD, &counter,
                           NULL);
    hp_batch batch = {.size = sizeof batch,
                      .inputs = golden_tensor(&goldens, "inputs"),
                      .targets = golden_tensor(&goldens, "targets"),
                      .positions = golden_tensor(&goldens, "positions")};
    hp_tensor loss = hp_model_loss(c, model, &batch);
    ck_assert_int_eq(head_calls, way == HEAD_IS_CALLED);
    hp_drop(c, batch.positions); /* which a recomputation still needs */
    hp_backward(c, loss);
    ck_assert_double_lt(relative_error(loss, golden_tensor(&goldens, "loss"), 0), 1e-6);
    expect_every_parameter("grad", true, false);
}

static int count_families(void) {
    return 2;
}

/* The plain call runs an adapter as separate ops, and each record alone. */
TEST_EACH(adapters_get_the_gradients_of_each_record_alone, count_families) {
    const char *variant = _i ? "llama" : "gpt2";
    load(variant);
    golden_close(&goldens);
    goldens = golden_open(phrase_format(GOLDENS "/%s-packed.safetensors", variant).text);
    hp_lora_apply(c, model, _i ? NULL : "transformer.h.*", 3, NULL); /* Llama's head too */
    enum { MOST = 64 };
    hp_tensor trained[MOST];
    int64_t count = 0;
    for (int64_t i = 0; i < hp_module_parameter_count(c, model); i++) {
        trained[count] = hp_module_parameter_at(c, model, i, NULL);
        if (!hp_tensor_requires_grad(c, trained[count]))
            continue;
        hp_tensor values = hp_random_normal(
            c, HP_FLOAT32,
            HP_INTS(hp_tensor_size(c, trained[count], 0), hp_tensor_size(c, trained[count], 1)));
        hp_tensor_copy(c, trained[count++], hp_mul(c, values, hp_number(c, 0.2)));
    }
    hp_batch batch = {.size = sizeof batch,
                      .inputs = golden_tensor(&goldens, "inputs"),
                      .targets = golden_tensor(&goldens, "targets"),
                      .positions = golden_tensor(&goldens, "positions")};
    static const int64_t LENGTHS[] = {7, 32, 1, 19, 12};
    hp_tensor logits[COUNT_OF(LENGTHS)];
    hp_split(c, batch.inputs, 1, LENGTHS, logits, COUNT_OF(LENGTHS));
    for (size_t i = 0; i < COUNT_OF(LENGTHS); i++)
        logits[i] = hp_call(c, model, NULL, logits[i]);
    hp_loss_options summed = {.size = sizeof summed, .reduction = HP_LOSS_SUM};
    hp_tensor alone =
        hp_cross_entropy(c, hp_cat(c, logits, COUNT_OF(LENGTHS), 1), batch.targets, &summed);
    hp_tensor packed = hp_model_loss(c, model, &batch);
    hp_backward_options wanted = {.size = sizeof wanted, .inputs = trained, .input_count = count};
    hp_tensor expected[MOST];
    hp_tensor found[MOST];
    hp_gradients(c, &alone, 1, &wanted, expected);
    hp_gradients(c, &packed, 1, &wanted, found);
    ck_assert_double_lt(relative_error(packed, alone, 0), 1e-6);
    ck_assert_int_gt(count, 0);
    for (int64_t i = 0; i < count; i++)
        ck_assert_double_lt(relative_error(found[i], expected[i], 0), TOLERANCE);
}

TEST(a_loss_is_refused_for_a_batch_or_a_module_that_does_not_fit) {
    load("llama");
    hp_tensor tokens = hp_full(c, 1, HP_INT64, HP_INTS(1, 4));
    hp_batch batch = {.size = sizeof batch, .inputs = tokens, .targets = hp_arange(c, 0, 4)};
    hp_model_loss(c, model, &batch);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "both must be [batch, length]");
    batch.targets = tokens;
    hp_model_loss(c, hp_module_child(c, model, "model"), &batch);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "a whole model");
    batch.positions = hp_arange(c, 0, 3);
    hp_model_loss(c, model, &batch);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "must be int64 [4]");
}

/* ---- Training ---- */

static hp_tensor summed_loss(hp_ctx *context, void *payload, int64_t step, int64_t index,
                             int64_t *targets) {
    (void)context;
    (void)payload;
    *targets = (int64_t)MICRO_BATCH * LENGTH;
    return loss_of((step * MICRO_BATCHES + index) * MICRO_BATCH, MICRO_BATCH, HP_LOSS_SUM);
}

TEST_EACH(ten_clipped_and_scheduled_adamw_steps_match, count_variants) {
    load(VARIANTS[_i].folder);
    hp_schedule schedule = {sizeof schedule, .kind = HP_SCHEDULE_COSINE, .warmup = 3,
                            .steps = STEPS};
    hp_optimizer *optimizer;
    hp_trainer *trainer;
    hp_job_join(c, NULL);
    hp_adamw_create(c, model, 3e-3,
                    &(hp_optimizer_options){sizeof(hp_optimizer_options), .schedule = &schedule,
                                            .clip = 1, .weight_decay = 0.1,
                                            .betas = (double[]){0.9, 0.95},
                                            .epsilon = VARIANTS[_i].epsilon},
                    &optimizer);
    hp_trainer_create(
        c, optimizer, summed_loss, NULL,
        &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = MICRO_BATCHES},
        &trainer);
    for (int step = 0; step < STEPS; step++) {
        hp_step_report report = {sizeof report};
        hp_trainer_step(c, trainer, &report);
        EXPECT_OK();
        ck_assert_double_eq_tol(
            report.loss, hp_tensor_item(c, golden_tensor(&goldens, "loss/%d", step)), TOLERANCE);
        ck_assert_double_eq_tol(report.grad_norm,
                                hp_tensor_item(c, golden_tensor(&goldens, "norm/%d", step)),
                                TOLERANCE);
    }
    expect_every_parameter("end", false, VARIANTS[_i].key_bias_is_noise);
}
