/* Runs every op's samples on a GPU, forward and backward, and checks that they give the bits that
 * they give on the CPU. test_op_bits.c ties those to op_digests.txt.
 *
 * All samples share one process, as starting a driver takes longer than they do. HP_TEST_OP picks
 * one op by its name. HP_TEST_SAMPLES=N is for slow tools: it takes only each op's first N samples,
 * in float32 and on their own row-major inputs. */
#include <stdio.h>
#include <stdlib.h>

#include "support/gpu.h"
#include "support/variants.h"
#include "tensor/transfer.h"

/* How the inputs lie on the GPU. */
typedef enum arrangement {
    UPLOADED,  /* row-major, and integers have mirrors */
    SCATTERED, /* at an offset, with gaps, and without mirrors, as if the GPU had made them */
    ARRANGEMENTS
} arrangement;

/* The ops of a transformer's step. No sample of theirs in real numbers may go through the host. */
static const char *const RESIDENT_OPS[] = {
    "add",         "attention", "cat",     "copy",      "cross_entropy", "div",
    "dropout",     "full",      "gelu",    "gelu_tanh", "index_select",  "linear_cross_entropy",
    "lora_linear", "matmul",    "mean",    "mul",       "neg",           "norm",
    "random",      "relu",      "reshape", "rope",      "rotary",        "silu",
    "slice",       "softmax",   "split",   "sub",       "sum",           "swiglu",
    "tanh",        "where"};

/* A view with the shape of `t`, of every second element of a row-major tensor but the first. */
static tensor *scatter(const tensor *t, const device *where) {
    shape room = {.rank = 1, .sizes = {2 * tensor_count(t) + 2}};
    tensor *view = tensor_create_on(c, t->dtype, &room, where);
    view->shape = t->shape;
    view->offset = 1;
    tensor_make_row_major(view);
    for (int dimension = 0; dimension < t->shape.rank; dimension++)
        view->strides[dimension] *= 2;
    tensor_copy(c, view, t);
    return view;
}

static trial move_trial(trial t, const device *where, arrangement how) {
    for (int i = 0; i < t.input_count; i++) {
        tensor *input = t.inputs[i] ? tensor_of(c, t.inputs[i]) : NULL;
        if (input)
            t.inputs[i] = scope_adopt(c, how == UPLOADED ? tensor_to(c, input, where)
                                                         : scatter(input, where));
    }
    return t;
}

static bool is_all_on(const outcome *results, const device *where) {
    for (int i = 0; i < MOST; i++)
        if ((results->outputs[i] && tensor_device(tensor_of(c, results->outputs[i])) != where) ||
            (results->grads[i] && tensor_device(tensor_of(c, results->grads[i])) != where))
            return false;
    return true;
}

static bool has_gpu_dtypes(const hp_tensor *tensors, int count) {
    for (int i = 0; i < count; i++) {
        hp_dtype dtype = tensors[i] ? hp_tensor_dtype(c, tensors[i]) : HP_NO_DTYPE;
        if (dtype == HP_FLOAT64 || dtype == HP_COMPLEX64)
            return false;
    }
    return true;
}

/* The CPU takes an int64 to 16 bits by way of a double, which a GPU leaves to the host. */
static bool narrows_integers(const trial *t, const outcome *results) {
    return strcmp(t->listed.op->name, "cat") == 0 && strstr(t->listed.sample->inputs, "int") &&
           dtype_size(hp_tensor_dtype(c, results->outputs[0])) == 2;
}

static bool must_stay_on_gpu(const trial *t, const outcome *results) {
    if (narrows_integers(t, results))
        return false;
    for (size_t i = 0; i < COUNT_OF(RESIDENT_OPS); i++)
        if (strcmp(RESIDENT_OPS[i], t->listed.op->name) == 0)
            return has_gpu_dtypes(t->inputs, t->input_count) &&
                   has_gpu_dtypes(results->outputs, MOST);
    return false;
}

/* What is wrong with the trial's results on a GPU, or NULL. */
static const char *find_fault(const trial *on_cpu, const result_hashes *expected, gpu *g,
                              arrangement how) {
    trial moved = move_trial(*on_cpu, &g->device, how);
    int64_t host_ops = g->counters.host_ops;
    c->mode.default_device = moved.input_count == 0 ? &g->device : &cpu_device;
    outcome results = run(&moved);
    c->mode.default_device = &cpu_device;
    if (!is_all_on(&results, &g->device))
        return "a result is on another device";
    bool used_host = g->counters.host_ops > host_ops;
    result_hashes actual = variant_hash(&results);
    if (memcmp(actual.outputs, expected->outputs, sizeof actual.outputs) != 0)
        return "the outputs differ from the CPU's";
    if (memcmp(actual.grads, expected->grads, sizeof actual.grads) != 0)
        return "the gradients differ from the CPU's";
    return used_host && must_stay_on_gpu(&moved, &results) ? "it went through the host" : NULL;
}

static bool is_brief(void) {
    return getenv("HP_TEST_SAMPLES") != NULL;
}

/* Prints a variant's fault, so that one run shows those of all samples. */
static bool check_variant(const variant *how, gpu *g) {
    hp_scope_begin(c);
    trial t = variant_load(how);
    outcome results = run(&t);
    result_hashes expected = variant_hash(&results);
    const char *fault = NULL;
    for (arrangement each = 0; !fault && each < ARRANGEMENTS; each++) {
        if (each == UPLOADED || (how->kind == GIVEN && !is_brief()) || test_gpu_is_thorough())
            fault = find_fault(&t, &expected, g, each);
        if (fault)
            fprintf(stderr, "%s%s: %s\n", variant_describe(how).text,
                    each == SCATTERED ? ", with gaps" : "", fault);
    }
    hp_scope_end(c);
    return !fault;
}

static bool check_sample(int sample, gpu *g) {
    variant how = variant_first(sample);
    do {
        if (!check_variant(&how, g))
            return false;
    } while (!is_brief() && variant_next(&how));
    return true;
}

static bool is_chosen(int sample) {
    const char *chosen = getenv("HP_TEST_OP");
    const char *most = getenv("HP_TEST_SAMPLES");
    listed_sample listed = samples_at(sample);
    return (!chosen || strcmp(chosen, listed.op->name) == 0) &&
           (!most || listed.sample - listed.op->samples < atoi(most));
}

TEST(every_sample_has_the_bits_of_the_cpu) {
    gpu *g = test_gpu();
    int checked = 0;
    int failed = 0;
    for (int sample = 0; sample < samples_count(); sample++) {
        checked += is_chosen(sample);
        failed += is_chosen(sample) && !check_sample(sample, g);
    }
    ck_assert_msg(checked > 0, "HP_TEST_OP names no op");
    ck_assert_msg(failed == 0, "%d of %d samples fail on %s", failed, checked, g->device.name);
    ck_assert_int_eq(g->memory.bytes, 0);
}

static trial failing;

static void run_failing_trial(void) {
    hp_tensor inputs[MOST];
    for (int i = 0; i < failing.input_count; i++) {
        inputs[i] = failing.inputs[i] ? hp_to(c, failing.inputs[i], test_device_name()) : NULL;
        if (failing.varies[i])
            hp_tensor_set_requires_grad(c, inputs[i], true);
    }
    hp_tensor output = op_apply(c, failing.listed.op, failing.listed.sample->attributes, inputs,
                                failing.input_count);
    if (hp_tensor_requires_grad(c, output))
        hp_backward(c, hp_real(c, hp_sum(c, output, NULL, 0, false)));
}

static int unless_brief(void) {
    return !is_brief();
}

TEST_EACH(failing_any_allocation_is_an_error_and_leaks_on_neither_side, unless_brief) {
    gpu *g = test_gpu();
    for (int sample = 0; sample < samples_count(); sample++) {
        if (!is_chosen(sample))
            continue;
        hp_scope_begin(c);
        failing = load_trial(sample);
        c->mode.default_device = &g->device;
        ck_assert_int_gt(check_every_allocation(run_failing_trial), 2);
        c->mode.default_device = &cpu_device;
        hp_scope_end(c);
        ck_assert_msg(g->memory.bytes == 0, "%s leaks on the GPU", failing.listed.key.text);
    }
}

TEST(the_resident_ops_exist) {
    for (size_t i = 0; i < COUNT_OF(RESIDENT_OPS); i++) {
        bool is_found = false;
        for (int k = 0; k < samples_count_ops(); k++)
            is_found = is_found || strcmp(samples_op_at(k)->name, RESIDENT_OPS[i]) == 0;
        ck_assert_msg(is_found, "there is no op %s", RESIDENT_OPS[i]);
    }
}
