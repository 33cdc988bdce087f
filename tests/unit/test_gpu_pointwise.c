/* Activations, optimizers, random fills and dropout on a GPU, against the CPU's bits. */
#include "common/layout/tile.h"
#include "kernels/math/random.h"
#include "kernels/nn/activation.h"
#include "kernels/nn/optimizers.h"
#include "support/twins.h"

enum { COUNT = 2051 }; /* more than two blocks of quads, and a part of a quad */

static void check_activation(hp_dtype dtype, activation_form form, bool is_gated, int64_t offset) {
    enum { X, GRAD, OUT, FACTOR, FACTOR_GRAD, ARRAYS };
    twin arrays[ARRAYS];
    for (int i = 0; i < ARRAYS; i++)
        arrays[i] = twin_create(dtype, COUNT + 2, i == X ? WILD : TAME);
    for (int is_backward = 0; is_backward <= 1; is_backward++) {
        ON_EACH_SIDE ()
            kernel_activation(c, dtype,
                              &(activation_arguments){
                                  .x = twin_at(arrays[X], offset),
                                  .grad = is_backward ? twin_at(arrays[GRAD], 0) : NULL,
                                  .out = twin_at(arrays[OUT], 0),
                                  .factor = is_gated ? twin_at(arrays[FACTOR], 0) : NULL,
                                  .factor_grad = is_gated ? twin_at(arrays[FACTOR_GRAD], 0) : NULL,
                                  .form = form},
                              COUNT);
        expect_twins_alike(arrays[OUT], "cubic %g, gated %d, offset %d, backward %d", form.cubic,
                           is_gated, (int)offset, is_backward);
    }
    expect_twins_alike(arrays[FACTOR_GRAD], "the factor's gradient");
}

TEST(activations_have_the_bits_of_the_cpu_aligned_or_not) {
    static const activation_form FORMS[] = {{.linear = 1}, {.linear = 1.5958, .cubic = 0.0714}};
    for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
        for (int64_t offset = 0; offset <= 1; offset++) {
            check_activation(HP_FLOAT32, FORMS[i], false, offset);
            check_activation(HP_FLOAT32, FORMS[i], true, offset);
            check_activation(HP_BFLOAT16, FORMS[i], false, offset);
            check_activation(HP_FLOAT16, FORMS[i], false, offset);
        }
    }
}
END_TEST

enum { WEIGHT, GRADIENT, FIRST_STATE, SECOND_STATE, OPTIMIZER_ARRAYS };
typedef enum optimizer_kind { ADAMW, PLAIN_SGD, MOMENTUM_SGD, NESTEROV_SGD } optimizer_kind;

static void take_step(optimizer_kind kind, const twin *arrays) {
    task_list tasks = {0};
    if (kind == ADAMW)
        kernel_adamw(c, &tasks, HP_FLOAT32,
                     &(adamw_arguments){.weight = twin_at(arrays[WEIGHT], 0),
                                        .exp_avg = twin_at(arrays[FIRST_STATE], 0),
                                        .exp_avg_sq = twin_at(arrays[SECOND_STATE], 0),
                                        .grad = twin_at(arrays[GRADIENT], 0),
                                        .grad_scale = 0.3,
                                        .decay = 0.999,
                                        .beta1 = 0.9,
                                        .beta2 = 0.95,
                                        .step_size = 0.01,
                                        .root_correction = 4.47,
                                        .epsilon = 1e-8},
                     COUNT);
    else
        kernel_sgd(c, &tasks, HP_FLOAT32,
                   &(sgd_arguments){.weight = twin_at(arrays[WEIGHT], 0),
                                    .momentum_buffer =
                                        kind == PLAIN_SGD ? NULL : twin_at(arrays[FIRST_STATE], 0),
                                    .grad = twin_at(arrays[GRADIENT], 0),
                                    .grad_scale = 0.3,
                                    .learning_rate = 0.1,
                                    .weight_decay = 0.01,
                                    .momentum = 0.9,
                                    .nesterov = kind == NESTEROV_SGD},
                   COUNT);
    task_list_run(c, &tasks);
}

TEST(optimizers_round_and_flush_as_on_the_cpu) {
    for (optimizer_kind kind = ADAMW; kind <= NESTEROV_SGD; kind++) {
        for (twin_content content = TAME; content <= WILD; content++) {
            twin arrays[OPTIMIZER_ARRAYS];
            for (int i = 0; i < OPTIMIZER_ARRAYS; i++)
                arrays[i] = twin_create(HP_FLOAT32, COUNT + 1, content);
            float *squares = (float *)arrays[SECOND_STATE].on[ON_CPU];
            for (int i = 0; i < COUNT; i++)
                squares[i] = fabsf(squares[i]);
            twin_upload(arrays[SECOND_STATE]);
            ON_EACH_SIDE ()
                take_step(kind, arrays);
            for (int i = 0; i < OPTIMIZER_ARRAYS; i++)
                expect_twins_alike(arrays[i], "optimizer %d, array %d", kind, i);
        }
    }
}
END_TEST

static void check_random(const tile *place, const char *name) {
    const uint64_t key = 0x0123456789ABCDEF;
    int64_t count = place ? tile_count(place) : COUNT;
    twin x = twin_create(HP_FLOAT32, count, WILD);
    twin out = twin_create(HP_FLOAT32, count + 1, TAME);
    for (int normal = 0; normal <= 1; normal++) {
        ON_EACH_SIDE ()
            kernel_random_fill(c, HP_FLOAT32,
                               &(random_arguments){.out = twin_at(out, 0),
                                                   .key = key,
                                                   .normal = normal,
                                                   .center = 0.1,
                                                   .spread = 0.7},
                               count, place);
        expect_twins_alike(out, "%s, normal %d", name, normal);
    }
    ON_EACH_SIDE ()
        kernel_dropout(
            c, HP_FLOAT32,
            &(dropout_arguments){.x = twin_at(x, 0),
                                 .out = twin_at(out, 0),
                                 .mask = {.key = key, .threshold = 3U << 30, .scale = 1 / 0.3}},
            count, place);
    expect_twins_alike(out, "%s, dropout", name);
}

TEST(random_numbers_follow_the_position_in_the_whole_tensor) {
    check_random(NULL, "a whole tensor");
    check_random(&(tile){.rank = 3,
                         .stripes = {{.blocks = 1, .block_length = 9, .start = 5, .count = 4},
                                     {.blocks = 3, .block_length = 8, .start = 2, .count = 5},
                                     {.blocks = 1, .block_length = 7, .start = 0, .count = 7}}},
                 "a strided shard");
    check_random(&(tile){.rank = 1,
                         .stripes = {{.blocks = 1,
                                      .block_length = 1LL << 33,
                                      .start = (1LL << 32) - 101,
                                      .count = 300}}},
                 "a shard across 2^32");
}
END_TEST
