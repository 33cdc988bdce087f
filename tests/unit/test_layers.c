/* Dtypes, layers, buffers and SGD against PyTorch. tests/parity/make_layer_goldens.py has the other
 * side, with the same network and settings. */
#include "support/golden.h"

enum { STEPS = 3 };

static golden goldens;

static int count_dtypes(void) {
    return HP_BOOL;
}

TEST_EACH(promotion_is_pytorchs, count_dtypes) {
    goldens = golden_open(GOLDENS "/layers.safetensors");
    hp_dtype dtype = (hp_dtype)(_i + 1);
    /* [rank of the first, the second as a vector, a scalar or a number, its dtype] */
    uint8_t expected[2][3][HP_BOOL];
    hp_tensor_read(c, hp_select(c, golden_tensor(&goldens, "promotion"), 0, _i), expected, HP_UINT8,
                   sizeof expected);
    for (int rank = 0; rank < 2; rank++) {
        for (hp_dtype other = HP_FLOAT32; other <= HP_BOOL; other++) {
            hp_tensor seconds[] = {hp_full(c, 1, other, HP_INTS(1)), hp_full(c, 1, other, NULL, 0),
                                   other == HP_INT64 ? hp_integer(c, 1) : hp_number(c, 1)};
            for (int form = 0; form < 3; form++) {
                hp_dtype wanted = expected[rank][form][other - 1]; /* none: a dtype that we lack */
                hp_tensor sum =
                    wanted ? hp_add(c, hp_full(c, 1, dtype, (int64_t[]){1}, rank), seconds[form])
                           : NULL;
                ck_assert_msg(!sum || hp_tensor_dtype(c, sum) == wanted,
                              "%s of rank %d and %s in form %d", dtype_name(dtype), rank,
                              dtype_name(other), form);
            }
        }
    }
}

static hp_module *load_network(void) {
    hp_module *net;
    hp_window_options window = {sizeof window, .padding = {1, 1}, .groups = 2};
    goldens = golden_open(GOLDENS "/layers.safetensors");
    hp_module_create(c, NULL, NULL, NULL, NULL, &net);
    hp_conv2d_create(
        c, net, "0", 2, 4, 3, 3,
        &(hp_layer_options){sizeof(hp_layer_options), .no_bias = true, .window = &window}, NULL);
    hp_batch_norm_create(c, net, "1", 4,
                         &(hp_layer_options){sizeof(hp_layer_options), .momentum = 0.3}, NULL);
    hp_activation_create(c, net, "2", hp_elu, NULL);
    hp_max_pool2d_create(c, net, "3", 2, 2, NULL, NULL);
    hp_avg_pool2d_create(c, net, "4", 1, 2, NULL, NULL);
    hp_flatten_create(c, net, "5", NULL);
    hp_rms_norm_create(c, net, "6", 8, NULL, NULL);
    hp_linear_create(c, net, "7", 8, 3, NULL, NULL);
    for (int64_t i = 0; i < hp_module_parameter_count(c, net); i++) {
        const char *path;
        hp_tensor weight = hp_module_parameter_at(c, net, i, &path);
        hp_tensor_copy(c, weight, golden_tensor(&goldens, "start/%s", path));
    }
    return net;
}

static hp_optimizer *make_sgd(hp_module *net) {
    hp_optimizer *optimizer;
    hp_sgd_create(c, net, 0.1,
                  &(hp_optimizer_options){sizeof(hp_optimizer_options), .weight_decay = 0.05,
                                          .momentum = 0.8, .nesterov = true},
                  &optimizer);
    hp_optimizer_set_group(c, optimizer, "*.bias",
                           &(hp_optimizer_group_options){sizeof(hp_optimizer_group_options),
                                                         .learning_rate = &(double){0.3},
                                                         .weight_decay = &(double){0}});
    return optimizer;
}

static hp_tensor summed_loss(hp_ctx *context, void *net, int64_t step, int64_t index,
                             int64_t *targets) {
    hp_tensor logits =
        hp_call(context, net, NULL, golden_tensor(&goldens, "x/%d/%d", (int)step, (int)index));
    hp_tensor truth = golden_tensor(&goldens, "y/%d/%d", (int)step, (int)index);
    *targets = hp_tensor_count(context, truth);
    return hp_binary_cross_entropy_with_logits(
        context, hp_cast(context, logits, HP_FLOAT32), truth,
        &(hp_loss_options){sizeof(hp_loss_options), .reduction = HP_LOSS_SUM});
}

static void expect_trained(hp_module *net) {
    ck_assert(hp_module_parameter_count(c, net) == 6 && hp_module_buffer_count(c, net) == 2);
    for (int64_t i = 0; i < 8; i++) {
        const char *path;
        hp_tensor ours = i < 6 ? hp_module_parameter_at(c, net, i, &path)
                               : hp_module_buffer_at(c, net, i - 6, &path);
        ck_assert_msg(relative_error(ours, golden_tensor(&goldens, "end/%s", path), 0) < 1e-5,
                      "%s differs", path);
    }
    hp_module_set_training(net, false);
    ck_assert_double_lt(relative_error(hp_call(c, net, NULL, golden_tensor(&goldens, "x/0/0")),
                                       golden_tensor(&goldens, "eval"), 0),
                        1e-5);
}

TEST(a_plain_loop_trains_a_convolutional_network_as_pytorch_does) {
    hp_module *net = load_network();
    hp_optimizer *optimizer = make_sgd(net);
    for (int64_t step = 0; step < STEPS; step++) {
        for (int64_t index = 0, targets; index < 2; index++) {
            hp_tensor loss = summed_loss(c, net, step, index, &targets);
            hp_backward(c, hp_div(c, loss, hp_integer(c, 2 * targets)));
        }
        hp_optimizer_step(c, optimizer, NULL);
    }
    expect_trained(net);
}

TEST(a_trainer_matches_pytorch_and_applies_the_running_statistics_at_the_commit) {
    hp_module *net = load_network();
    hp_trainer *trainer;
    hp_job_join(c, NULL);
    hp_trainer_create(c, make_sgd(net), summed_loss, net,
                      &(hp_trainer_options){sizeof(hp_trainer_options), .micro_batches = 2},
                      &trainer);
    for (int step = 0; step < STEPS; step++)
        hp_trainer_step(c, trainer, NULL);
    expect_trained(net);
}

TEST(mixed_precision_has_bfloat16_activations_and_float32_gradients) {
    hp_module *net = load_network();
    hp_tensor weight = hp_parameter(c, net, "7.weight");
    hp_backward(c, summed_loss(c, net, 0, 0, &(int64_t){0}));
    hp_tensor exact = hp_tensor_grad(c, weight);
    hp_module_clear_grads(c, net);
    hp_module_set_precision(c, net, HP_BFLOAT16);
    hp_backward(c, summed_loss(c, net, 0, 0, &(int64_t){0}));
    hp_tensor mixed = hp_tensor_grad(c, weight);
    ck_assert_int_eq(hp_tensor_dtype(c, mixed), HP_FLOAT32);
    ck_assert_double_lt(relative_error(mixed, exact, 0), 0.02);
    ck_assert_double_gt(relative_error(hp_cast(c, mixed, HP_BFLOAT16), mixed, 0),
                        0); /* not rounded */
    hp_tensor x = golden_tensor(&goldens, "x/0/0");
    ck_assert_int_eq(hp_tensor_dtype(c, hp_call(c, net, NULL, x)), HP_BFLOAT16);
    ck_assert_int_eq(hp_tensor_dtype(c, hp_matmul(c, x, hp_transpose(c, x, 2, 3))), HP_FLOAT32);
}

TEST(a_group_that_matches_nothing_is_refused) {
    hp_optimizer_set_group(c, make_sgd(load_network()), "*.biases", NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT,
                 "\"*.biases\" matches none of the optimizer's parameters, such as 0.weight");
}

TEST(a_layers_dtype_keeps_its_distribution_and_reaches_its_bias_and_adapters) {
    hp_module *model;
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_layer_options wide = {sizeof wide, .dtype = HP_FLOAT64};
    hp_linear_create(c, model, "only", 100, 100, &wide, NULL);
    hp_tensor weight = hp_parameter(c, model, "only.weight");
    ck_assert_double_eq_tol(hp_tensor_item(c, hp_amax(c, weight, NULL, 0, false)), 0.1, 1e-3);
    hp_lora_apply(c, model, NULL, 2, NULL);
    hp_tensor y = hp_call(c, model, NULL, hp_full(c, 1, HP_FLOAT64, HP_INTS(100)));
    ck_assert_int_eq(hp_tensor_dtype(c, y), HP_FLOAT64);
}
