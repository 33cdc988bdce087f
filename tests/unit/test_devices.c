/* Tensors, autograd and modules on a GPU, through the public calls. The oracle is the same work on
 * the CPU. */
#include <stdlib.h>

#include "device/launch.h"
#include "optim/best_weights.h"
#include "optim/history.h"
#include "support/blocks.h"
#include "support/gpu.h"
#include "tensor/compact.h"

static hp_tensor on_gpu(hp_tensor x) {
    return hp_to(c, x, test_device_name());
}

static hp_tensor on_cpu(hp_tensor x) {
    return hp_to(c, x, "cpu");
}

static const char *full_name(void) {
    return test_gpu()->device.name;
}

static hp_device_statistics usage(void) {
    hp_device_statistics now = {sizeof now};
    hp_device_usage(c, test_device_name(), &now);
    return now;
}

static hp_tensor gpu_leaf(hp_tensor values) {
    hp_tensor leaf = on_gpu(hp_detach(c, values));
    hp_tensor_set_requires_grad(c, leaf, true);
    return leaf;
}

#define EXPECT_ON_GPU(t) ck_assert_str_eq(hp_tensor_device(c, t), full_name())

#define EXPECT_SAME_ON_GPU(actual, expected) \
    do {                                     \
        hp_tensor found = (actual);          \
        EXPECT_ON_GPU(found);                \
        EXPECT_SAME(found, expected);        \
    } while (0)

/* ---- The context's device ---- */

static void renew_context(const char *name, int64_t math) {
    hp_ctx_destroy(c);
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), .device = name, .math = math}, &c);
}

TEST(a_context_makes_tensors_and_parameters_on_its_own_device) {
    renew_context(test_device_name(), HP_MATH_EXACT);
    ck_assert_str_eq(hp_ctx_device(c), full_name());
    hp_module *layer;
    hp_linear_create(c, NULL, NULL, 2, 3, NULL, &layer);
    EXPECT_ON_GPU(hp_parameter(c, layer, "weight"));
    EXPECT_ON_GPU(hp_full(c, 1, HP_FLOAT32, HP_INTS(2)));
    EXPECT_ON_GPU(hp_tensor_empty(c, NULL, HP_FLOAT32, HP_INTS(2)));
    hp_tensor x = hp_tensor_from(c, (float[]){1, 2}, HP_FLOAT32, HP_INTS(2));
    EXPECT_ON_GPU(x);
    hp_tensor half = hp_div(c, hp_number(c, 1), hp_number(c, 2));
    ck_assert_str_eq(hp_tensor_device(c, half), "cpu");
    EXPECT_VALUES(hp_mul(c, x, half), 0.5, 1);
    ck_assert_str_eq(hp_tensor_device(c, hp_neg(c, on_cpu(x))), "cpu");

    hp_device_info info = {sizeof info};
    hp_device_describe(c, NULL, &info);
    ck_assert_str_eq(info.name, full_name());
    ck_assert_str_ne(info.model, "");
    ck_assert_int_gt(info.memory_bytes, 0);
    ck_assert_int_gt(hp_device_count(c, test_gpu()->driver->name), 0);
}

TEST(the_environment_chooses_the_device_only_when_asked) {
    setenv("HP_DEVICE", test_device_name(), 1);
    renew_context(NULL, HP_MATH_EXACT);
    ck_assert_str_eq(hp_ctx_device(c), "cpu");
    renew_context("env", HP_MATH_EXACT);
    ck_assert_str_eq(hp_ctx_device(c), full_name());
    unsetenv("HP_DEVICE");
    renew_context("env", HP_MATH_EXACT);
    ck_assert_str_eq(hp_ctx_device(c), "cpu");
}

TEST(bad_devices_and_modes_are_refused) {
    renew_context("tpu", HP_MATH_EXACT);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "tpu");
    ck_assert_str_eq(hp_ctx_device(c), "cpu");
    renew_context("meta", HP_MATH_EXACT);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "hp_init_on_device_begin");
    renew_context(NULL, 7);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "hp_math");
    hp_device_count(c, "cpu");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "not \"cpu\"");
    hp_to(c, hp_number(c, 1), "tpu");
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "tpu");
}

/* ---- Tensors ---- */

TEST(views_of_every_dtype_are_written_and_read_across_devices) {
    for (hp_dtype dtype = HP_FLOAT32; dtype <= HP_UINT8; dtype++) {
        hp_tensor x = on_gpu(hp_cast(c, hp_reshape(c, hp_arange(c, 0, 6), HP_INTS(2, 3)), dtype));
        hp_tensor expected = hp_clone(c, on_cpu(x));
        for (int side = 0; side < 2; side++) {
            hp_tensor target = side ? x : expected;
            hp_tensor_write(c, hp_select(c, target, 1, 1), (int32_t[]){7, 8}, HP_INT32, 2);
            hp_tensor_copy(c, hp_slice(c, target, 1, 2, 3, 1), vector_of(NUMBERS(9)));
        }
        EXPECT_SAME_ON_GPU(hp_transpose(c, x, 0, 1), hp_transpose(c, expected, 0, 1));
        if (dtype != HP_COMPLEX64)
            EXPECT_VALUES(hp_transpose(c, x, 0, 1), 0, 3, 7, 8, 9, 9);
    }
    hp_tensor nothing = on_gpu(hp_full(c, 0, HP_FLOAT32, HP_INTS(0, 3)));
    ck_assert_int_eq(hp_tensor_count(c, on_cpu(hp_neg(c, nothing))), 0);

    hp_tensor x = on_gpu(vector_of(NUMBERS(1, 2.5)));
    ck_assert_str_eq(hp_tensor_format(c, x),
                     phrase_format("[1, 2.5] (float32 [2], on %s)", full_name()).text);
    ck_assert_ptr_null(hp_tensor_data(c, x));
    EXPECT_ERROR(HP_ERROR_STATE, "hp_to gives a copy on the cpu");
    ck_assert_str_eq(hp_tensor_device(c, on_gpu(hp_to(c, x, "meta"))), "meta");
}

TEST(mixing_devices_is_an_error_that_names_both) {
    hp_tensor here = leaf_of(NUMBERS(1, 2));
    hp_tensor there = gpu_leaf(here);
    phrase both = phrase_format("float32 [2] is on cpu, and float32 [2] is on %s", full_name());
    hp_add(c, here, there);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, both.text);
    hp_mse_loss(c, here, there, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, both.text);
    hp_backward_many(c, &here, 1,
                     &(hp_backward_options){sizeof(hp_backward_options), .gradients = &there});
    EXPECT_ERROR(HP_ERROR_ARGUMENT, both.text);
    both = phrase_format("on cpu cannot be on %s", full_name());
    hp_tensor_set_grad(c, here, there);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, both.text);
}

TEST(indices_are_known_to_the_host_until_the_gpu_changes_them) {
    hp_tensor ids = on_gpu(hp_reshape(c, hp_arange(c, 0, 6), HP_INTS(2, 3)));
    hp_device_statistics before = usage();
    hp_tensor later = hp_reshape(c, hp_slice(c, ids, 1, 1, 3, 1), HP_INTS(4));
    hp_tensor shifted = hp_cast(c, hp_add(c, later, hp_integer(c, 10)), HP_INT32);
    EXPECT_ON_GPU(shifted);
    EXPECT_VALUES(shifted, 11, 12, 14, 15);
    hp_tensor_write(c, ids, (int64_t[]){5, 4, 3, 2, 1, 0}, HP_INT64, 6);
    EXPECT_VALUES(ids, 5, 4, 3, 2, 1, 0);
    ck_assert_int_eq(usage().waits, before.waits);
    ck_assert_int_eq(usage().host_ops, before.host_ops);
    EXPECT_VALUES(hp_cast(c, shifted, HP_FLOAT32), 11, 12, 14, 15); /* from the GPU's own copy */

    hp_tensor_copy(c, hp_select(c, ids, 0, 0), on_gpu(vector_of(NUMBERS(7, 8, 9))));
    EXPECT_VALUES(ids, 7, 8, 9, 2, 1, 0);
}

TEST(an_op_without_a_kernel_runs_on_the_host_and_is_counted) {
    hp_tensor x = on_gpu(hp_cast(c, vector_of(NUMBERS(1, 2, 3)), HP_FLOAT64));
    int64_t before = usage().host_ops;
    hp_tensor sums = hp_cumsum(c, x, 0);
    ck_assert_int_eq(usage().host_ops, before + 1);
    EXPECT_ON_GPU(sums);
    EXPECT_VALUES(sums, 1, 3, 6);
}

/* ---- Autograd ---- */

BLOCK(give_host_gradient) {
    out[0] = on_cpu(in[0]);
    DONE;
}

BLOCK(add_ones) {
    out[0] = hp_add(c, in[0], hp_full(c, 1, HP_FLOAT32, HP_INTS(2)));
    DONE;
}

TEST(gradients_arrive_on_the_devices_of_their_tensors) {
    hp_tensor x = leaf_of(NUMBERS(1, 2));
    hp_tensor scale = hp_full(c, 3, HP_FLOAT32, NULL, 0);
    hp_tensor_set_requires_grad(c, scale, true);
    hp_tensor w = gpu_leaf(vector_of(NUMBERS(5, 7)));
    hp_backward(c, total(hp_mul(c, hp_mul(c, on_gpu(x), w), scale)));
    ck_assert_str_eq(hp_tensor_device(c, hp_tensor_grad(c, x)), "cpu");
    ck_assert_str_eq(hp_tensor_device(c, hp_tensor_grad(c, scale)), "cpu");
    EXPECT_ON_GPU(hp_tensor_grad(c, w));
    EXPECT_VALUES(hp_tensor_grad(c, x), 15, 21);
    EXPECT_VALUES(hp_tensor_grad(c, scale), 19);
    EXPECT_VALUES(hp_tensor_grad(c, w), 3, 6);

    hp_custom_op astray = {sizeof astray, .name = "astray", .forward = add_ones,
                           .backward = give_host_gradient};
    hp_tensor y;
    hp_custom_apply(c, &astray, &w, 1, &y, 1);
    EXPECT_VALUES(y, 6, 8);
    hp_backward(c, total(y));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the gradient for input 0 is on cpu, but that input is on");

    hp_tensor_add_hook(c, w, CALLBACK(give_host_gradient, NULL), NULL);
    hp_backward(c, total(w));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "with one on cpu");

    hp_ctx_set_detect_anomaly(c, true);
    hp_sqrt(c, hp_neg(c, w));
    EXPECT_ERROR(HP_ERROR_NUMERIC, "made the first NaN");
}

BLOCK(give_one_on_each_device) {
    out[0] = on_cpu(in[0]);
    out[1] = in[0];
    DONE;
}

BLOCK(join_both_gradients) {
    out[0] = hp_add(c, on_gpu(in[0]), in[1]);
    DONE;
}

TEST(an_unused_output_gets_zeros_on_its_own_device) {
    hp_tensor w = gpu_leaf(vector_of(NUMBERS(5, 7)));
    hp_custom_op both = {sizeof both, .name = "both", .forward = give_one_on_each_device,
                         .backward = join_both_gradients};
    hp_tensor outputs[2];
    hp_custom_apply(c, &both, &w, 1, outputs, 2);
    hp_backward(c, total(outputs[0]));
    EXPECT_VALUES(hp_tensor_grad(c, w), 1, 1);
}

enum { DEPTH = 4, ELEMENTS = 4096 };

BLOCK(deep) {
    hp_tensor x = in[0];
    for (int i = 0; i < DEPTH; i++)
        x = hp_mul(c, hp_tanh(c, x), in[0]);
    out[0] = hp_dropout(c, x, 0.25);
    DONE;
}

typedef enum memory_saving { KEEPING, RECOMPUTING, SWAPPING } memory_saving;

/* Leaves the gradient of `deep` in x, and gives the GPU's bytes that the forward has kept. */
static int64_t differentiate_deep(hp_tensor x, memory_saving how) {
    hp_scope_begin(c);
    hp_ctx_set_seed(c, 1);
    int64_t before = usage().bytes;
    hp_tensor y;
    if (how == KEEPING) {
        hp_scope_begin(c);
        deep(c, NULL, &x, 1, &y, 1);
        y = hp_scope_return(c, y);
    } else if (how == RECOMPUTING) {
        y = recomputed(deep, NULL, x);
    } else {
        hp_swap(c, CALLBACK(deep, NULL), &x, 1, &y, 1);
    }
    int64_t kept = usage().bytes - before;
    hp_backward(c, total(y));
    hp_scope_end(c);
    return kept;
}

TEST(recompute_and_swap_free_device_memory_and_keep_the_bits) {
    setenv("HP_SWAP_DIR", "/nonexistent", 1); /* a GPU needs no file */
    renew_context(NULL, HP_MATH_EXACT);
    hp_tensor x = random_leaf(HP_INTS(ELEMENTS));
    differentiate_deep(x, KEEPING);
    hp_tensor there = gpu_leaf(x);
    for (memory_saving how = KEEPING; how <= SWAPPING; how++) {
        int64_t waits = usage().waits;
        int64_t tensors = differentiate_deep(there, how) / (ELEMENTS * (int64_t)sizeof(float));
        ck_assert_int_eq(usage().waits, waits);
        ck_assert_msg(how == KEEPING ? tensors > DEPTH : tensors == 1, "%d: %d", how, (int)tensors);
        EXPECT_SAME_ON_GPU(take_grad(there), hp_tensor_grad(c, x));
    }
    ck_assert_int_gt(usage().peak_bytes, usage().bytes);
    hp_ctx_reset_peak(c);
    ck_assert_int_eq(usage().peak_bytes, usage().bytes);
}

static void work_on_gpu(void) {
    hp_tensor x = hp_full(c, 0.5, HP_FLOAT32, HP_INTS(ELEMENTS));
    hp_tensor_set_requires_grad(c, x, true);
    hp_tensor there = on_gpu(x);
    hp_tensor y;
    hp_swap(c, CALLBACK(deep, NULL), &there, 1, &y, 1);
    hp_tensor ids = hp_add(c, on_gpu(hp_arange(c, 0, 3)), hp_integer(c, 1));
    hp_backward(c, total(hp_cumsum(c, hp_cast(c, hp_index_select(c, y, 0, ids), HP_FLOAT64), 0)));
}

TEST(no_failed_allocation_leaks_on_either_side) {
    test_gpu();
    ck_assert_int_gt(check_every_allocation(work_on_gpu), 10);
    ck_assert_int_eq(usage().bytes, 0);
}

/* ---- Modules ---- */

static hp_tensor count_up(hp_ctx *context, hp_module *m, hp_tensor start) {
    (void)m;
    return hp_add(context, start, hp_arange(context, 0, 3));
}

/* Its constant has to be made where the input is. */
static hp_tensor shift_and_map(hp_ctx *context, hp_module *m, hp_tensor x) {
    x = hp_add(context, hp_mul(context, x, hp_buffer(context, m, "table")),
               hp_full(context, 1, HP_FLOAT32, HP_INTS(3)));
    return hp_call(context, m, "second", hp_call(context, m, "first", x));
}

static hp_module *build_model(const char *name, bool include_buffers) {
    hp_module *m;
    hp_init_on_device_begin(c, name, include_buffers);
    hp_module_create(c, NULL, NULL, shift_and_map, NULL, &m);
    hp_module_add_buffer(c, m, "table", HP_INTS(3),
                         &(hp_init){sizeof(hp_init), .compute = count_up});
    hp_linear_create(c, m, "first", 3, 3, NULL, NULL);
    hp_init tied = {sizeof tied, .tied = hp_parameter(c, m, "first.weight")};
    hp_linear_create(c, m, "second", 3, 3,
                     &(hp_layer_options){sizeof(hp_layer_options), .weight = &tied}, NULL);
    hp_init_on_device_end(c);
    return m;
}

TEST(a_model_is_the_same_however_it_comes_to_a_gpu) {
    hp_module *reference = build_model("cpu", true);
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(2, 3));
    hp_tensor expected = hp_call(c, reference, NULL, x);
    hp_backward(c, total(expected));
    hp_tensor grad = hp_tensor_grad(c, hp_parameter(c, reference, "first.weight"));

    hp_module *models[] = {build_model(test_device_name(), true), build_model("meta", true),
                           build_model("cpu", true)};
    hp_module_to(c, models[1], test_device_name());
    EXPECT_ERROR(HP_ERROR_STATE, "call hp_module_to_empty first");
    hp_module_to_empty(c, models[1], test_device_name(), true);
    hp_module_init_parameters(c, models[1]);
    hp_module_to(c, models[2], test_device_name());
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        hp_tensor weight = hp_parameter(c, models[i], "second.weight");
        hp_tensor y = hp_call(c, models[i], NULL, on_gpu(x));
        EXPECT_SAME_ON_GPU(y, expected);
        hp_backward(c, total(y));
        EXPECT_SAME_ON_GPU(hp_tensor_grad(c, weight), grad);

        hp_module_to(c, models[i], "cpu");
        ck_assert_str_eq(hp_tensor_device(c, weight), "cpu");
        ck_assert_str_eq(hp_tensor_device(c, hp_tensor_grad(c, weight)), "cpu");
        EXPECT_SAME(hp_tensor_grad(c, weight), grad);
        EXPECT_SAME(hp_call(c, models[i], NULL, x), expected);
    }
}

TEST(a_base_weight_stays_compact_wherever_it_goes) {
    static const uint16_t BFLOAT16S[] = {0x3F80, 0x4000, 0xC040, 0x3F00}; /* 1, 2, -3, 0.5 */
    hp_module *m;
    hp_init_on_device_begin(c, "meta", true);
    hp_embedding_create(c, NULL, NULL, 2, 2, NULL, &m);
    hp_init_on_device_end(c);
    hp_tensor weight = hp_parameter(c, m, "weight");
    hp_tensor_set_requires_grad(c, weight, false);
    compact_plan(c, tensor_of(c, weight), GEMM_BFLOAT16);
    hp_module_to_empty(c, m, test_device_name(), true);
    compact_attach(c, tensor_of(c, weight), BFLOAT16S, NULL);
    const char *const stops[] = {full_name(), "cpu", full_name()};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        ck_assert_str_eq(hp_tensor_device(c, weight), stops[i]);
        ck_assert_uint_eq(tensor_of(c, weight)->storage->bytes, sizeof BFLOAT16S);
        EXPECT_VALUES(weight, 1, 2, -3, 0.5);
        EXPECT_VALUES(hp_cumsum(c, weight, 1), 1, 3, -3, -2.5);
        EXPECT_VALUES(on_cpu(hp_transpose(c, weight, 0, 1)), 1, -3, 2, 0.5);
        ck_assert_ptr_nonnull(strstr(hp_tensor_format(c, weight), "[-3, 0.5]"));
        hp_module_to(c, m, stops[(i + 1) % COUNT_OF(stops)]);
    }
}

TEST(a_backward_from_before_a_move_is_refused) {
    hp_module *m = build_model("cpu", true);
    hp_tensor loss = total(hp_call(c, m, NULL, hp_full(c, 1, HP_FLOAT32, HP_INTS(2, 3))));
    hp_module_to(c, m, test_device_name());
    hp_backward(c, loss);
    EXPECT_ERROR(HP_ERROR_STATE, "has moved from cpu to");
}

static hp_tensor attend(hp_ctx *context, hp_module *m, hp_tensor tokens) {
    hp_tensor positions = hp_kv_cache_positions(context, hp_tensor_size(context, tokens, 1));
    hp_tensor x = hp_call(context, m, "table", hp_add(context, tokens, positions));
    x = hp_unsqueeze(context, x, 1);
    return hp_kv_cache_attention(context, x, x, x, NULL);
}

enum { BEST_COUNT = 100000 };

/* Its model has a weight "w" of 0.5, and its best weights are 1. */
static hp_optimizer *step_past_the_best(void) {
    renew_context(test_device_name(), HP_MATH_EXACT);
    hp_module *model;
    hp_optimizer *optimizer;
    hp_optimizer_options options = {sizeof options, .keeps_history = true, .keeps_best = true};
    hp_module_create(c, NULL, NULL, NULL, NULL, &model);
    hp_module_add_parameter(c, model, "w", HP_INTS(BEST_COUNT),
                            &(hp_init){sizeof(hp_init), .center = 1});
    hp_sgd_create(c, model, 0.5, &options, &optimizer);
    optimizer->history->best.step = 0;
    best_weights_keep(c, optimizer);
    hp_tensor w = hp_parameter(c, model, "w");
    hp_backward(c, hp_sum(c, w, NULL, 0, false));
    hp_optimizer_step(c, optimizer, NULL);
    return optimizer;
}

TEST(the_best_weights_are_swapped_in_and_out_with_one_wait) {
    hp_optimizer *optimizer = step_past_the_best();
    hp_tensor w = hp_parameter(c, optimizer->model, "w");
    static const double VALUES[] = {1, 0.5}; /* before the step, and after it */
    for (size_t i = 0; i < COUNT_OF(VALUES); i++) {
        int64_t waits = usage().waits;
        best_weights_swap(c, optimizer);
        ck_assert_int_eq(usage().waits, waits + 1);
        EXPECT_VALUES(hp_sum(c, w, NULL, 0, false), VALUES[i] * BEST_COUNT);
    }
}

static gpu_status refuse_to_pin(gpu_stream *stream, size_t bytes, void **out, failure *why) {
    (void)stream;
    (void)out;
    failure_format(why, "%zu bytes are too many", bytes);
    return GPU_OUT_OF_MEMORY;
}

TEST(weights_whose_swap_has_failed_can_be_neither_read_nor_trained) {
    hp_optimizer *optimizer = step_past_the_best();
    hp_tensor w = hp_parameter(c, optimizer->model, "w");
    gpu *g = test_gpu();
    const gpu_driver *real = g->driver;
    gpu_driver unpinning = *real;
    unpinning.allocate_pinned = refuse_to_pin;
    gpu_empty_cache(c, g);
    g->driver = &unpinning;
    best_weights_swap(c, optimizer);
    g->driver = real;
    EXPECT_ERROR(HP_ERROR_MEMORY, "cannot pin");
    on_cpu(w);
    EXPECT_ERROR(HP_ERROR_DEVICE, "a copy of the best weights failed");
    hp_sum(c, w, NULL, 0, false);
    EXPECT_ERROR(HP_ERROR_DEVICE, "is lost");
}

TEST(a_cache_grows_on_a_gpu_without_waiting) {
    enum { STEPS = 20 }; /* more than the cache first has room for */
    hp_tensor outputs[2][STEPS];
    hp_module *m;
    hp_module_create(c, NULL, NULL, attend, NULL, &m);
    hp_embedding_create(c, m, "table", 2 * STEPS, 8, NULL, NULL);
    hp_device_statistics before = usage();
    for (int side = 0; side < 2; side++) {
        const char *name = side ? test_device_name() : "cpu";
        hp_kv_cache *cache;
        hp_kv_cache_create(c, &cache);
        hp_module_to(c, m, name);
        for (int step = 0; step < STEPS; step++) {
            hp_tensor token = hp_to(c, hp_full(c, step % 7, HP_INT64, HP_INTS(1, 1)), name);
            outputs[side][step] = hp_kv_cache_call(c, cache, m, token);
        }
    }
    ck_assert_int_eq(usage().waits, before.waits);
    ck_assert_int_eq(usage().host_ops, before.host_ops);
    for (int step = 0; step < STEPS; step++)
        EXPECT_SAME_ON_GPU(outputs[1][step], outputs[0][step]);
}

TEST(an_inner_scope_leaves_buffers_where_the_outer_one_puts_them) {
    hp_init_on_device_begin(c, test_device_name(), true);
    hp_module *inner = build_model("meta", false);
    hp_module *outer;
    hp_linear_create(c, NULL, NULL, 1, 1, NULL, &outer);
    hp_init_on_device_end(c);
    EXPECT_ON_GPU(hp_buffer(c, inner, "table"));
    ck_assert_str_eq(hp_tensor_device(c, hp_parameter(c, inner, "first.weight")), "meta");
    EXPECT_ON_GPU(hp_parameter(c, outer, "weight"));
}
