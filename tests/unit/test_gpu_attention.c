/* Attention, the norms, RoPE and softmax on a GPU, against the CPU's bits, at sizes that cross the
 * kernels' tiles and the runs of their sums. HP_TEST_CASE picks the trials of one name, for
 * simulators that are too slow for all. */
#include <stdlib.h>

#include "common/arithmetic.h"
#include "runtime/environment.h"
#include "support/gpu.h"

enum { MOST_INPUTS = 5 };

/* An op to try. The first `learned` inputs get gradients, and any of the others may be NULL. */
typedef struct op_trial {
    const char *name;
    hp_tensor (*apply)(const void *settings, const hp_tensor *inputs);
    const void *settings;
    hp_tensor inputs[MOST_INPUTS];
    int learned;
} op_trial;

/* The gradients of the inputs, and after them the output. */
typedef struct trial_results {
    hp_tensor of[MOST_INPUTS + 1];
} trial_results;

static hp_tensor random_floats(const int64_t *sizes, int64_t rank) {
    return hp_random_normal(c, HP_FLOAT32, sizes, rank);
}

/* The seed makes dropout and the output's gradient the same on each device. */
static trial_results run_on(const char *device_name, const op_trial *trial) {
    hp_tensor inputs[MOST_INPUTS] = {0};
    for (int i = 0; i < MOST_INPUTS; i++)
        if (trial->inputs[i])
            inputs[i] = hp_detach(c, hp_to(c, trial->inputs[i], device_name));
    for (int i = 0; i < trial->learned; i++)
        hp_tensor_set_requires_grad(c, inputs[i], true);
    hp_ctx_set_seed(c, 1);
    hp_tensor out = trial->apply(trial->settings, inputs);
    ck_assert_msg(hp_check(c) == HP_OK, "%s: %s", trial->name, hp_error(c));
    trial_results results = {0};
    results.of[trial->learned] = out;
    if (trial->learned == 0)
        return results;
    const shape *sizes = &tensor_of(c, out)->shape;
    hp_tensor grad = hp_to(c, random_floats(sizes->sizes, sizes->rank), device_name);
    hp_backward_options options = {sizeof options, .gradients = &grad, .inputs = inputs,
                                   .input_count = trial->learned};
    hp_gradients(c, &out, 1, &options, results.of);
    ck_assert_msg(hp_check(c) == HP_OK, "%s: %s", trial->name, hp_error(c));
    return results;
}

/* For free(). */
static float *read_floats(hp_tensor t, int64_t count) {
    float *values = calloc((size_t)count + 1, sizeof *values);
    ck_assert_ptr_nonnull(values);
    hp_tensor_read(c, hp_to(c, t, "cpu"), values, HP_FLOAT32, count);
    EXPECT_OK();
    return values;
}

static void expect_same_bits(const char *name, int result, hp_tensor on_gpu, hp_tensor on_cpu) {
    int64_t count = hp_tensor_count(c, on_cpu);
    float *found = read_floats(on_gpu, count);
    float *expected = read_floats(on_cpu, count);
    for (int64_t i = 0; i < count; i++)
        if (canonical_float_bits(found[i]) != canonical_float_bits(expected[i]))
            ck_abort_msg("%s: element %lld of result %d is %a, not %a", name, (long long)i, result,
                         found[i], expected[i]);
    free(found);
    free(expected);
}

/* The GPU must do all the work itself, and the host must not wait for it. */
static void expect_bits_of_cpu(const op_trial *trial) {
    const char *chosen = environment_text("HP_TEST_CASE");
    if (chosen && strcmp(chosen, trial->name) != 0)
        return;
    const gpu *g = test_gpu();
    trial_results on_cpu = run_on("cpu", trial);
    gpu_counters before = g->counters;
    trial_results on_gpu = run_on(test_device_name(), trial);
    ck_assert_msg(g->counters.host_ops == before.host_ops, "%s ran on the host", trial->name);
    ck_assert_msg(g->counters.waits == before.waits, "%s waited for the GPU", trial->name);
    for (int i = 0; i <= trial->learned; i++)
        expect_same_bits(trial->name, i, on_gpu.of[i], on_cpu.of[i]);
}

/* ---- Attention ---- */

enum { QUERIES, KEYS, VALUES, MASK, POSITIONS };
enum { TOKENS = 2 /* their dimension */, MOST_DOCUMENTS = 4 };

typedef struct attention_case {
    const char *name;
    int64_t batch;
    int64_t heads;
    int64_t kv_heads;
    int64_t queries;
    int64_t keys;
    int64_t head_dim;
    int64_t value_dim;
    hp_attention_options options;
    int64_t documents[MOST_DOCUMENTS]; /* their lengths */
    bool has_mask;
    bool is_poisoned; /* one key has a NaN, and one value an infinity */
} attention_case;

static const attention_case CASES[] = {
    {"whole tiles", 2, 2, 2, 128, 128, 64, 64, {.causal = true}},
    {"grouped queries", 1, 4, 2, 150, 150, 32, 32, {.causal = true}},
    {"the widest heads", 1, 2, 1, 130, 130, 256, 256, {.causal = true, .softcap = 5}},
    {"wide keys alone", 1, 1, 1, 70, 133, 96, 8, {.scale = -0.2}},
    {"unaligned wide values", 1, 1, 1, 133, 70, 3, 67, {.causal = true}},
    {"dropout", 2, 2, 1, 67, 131, 5, 5, {.dropout = 0.2}},
    {"a mask", 2, 1, 1, 66, 129, 8, 4, {.softcap = 2}, .has_mask = true},
    {"a window", 1, 1, 1, 300, 300, 8, 8, {.causal = true, .window = 140}},
    {"windows past the last key", 1, 1, 1, 140, 50, 8, 8, {.causal = true, .window = 3}},
    {"documents",
     2,
     2,
     1,
     270,
     270,
     12,
     12,
     {.causal = true, .window = 70, .dropout = 0.1},
     .documents = {5, 1, 136, 128}},
    {"masked documents", 1, 1, 1, 100, 100, 4, 4, .documents = {30, 70}, .has_mask = true},
    {"hidden NaNs", 1, 1, 1, 200, 200, 8, 8, {.causal = true, .window = 20}, .is_poisoned = true},
    {"hidden NaNs of a document", 1, 1, 1, 120, 120, 8, 8, .documents = {59, 3, 58},
     .is_poisoned = true},
    {"a chunk after a cache", 1, 2, 1, 70, 270, 8, 8, {.causal = true, .query_offset = 200}},
    {"a token after a short cache", 2, 4, 2, 1, 90, 8, 8, {.causal = true, .query_offset = 80}},
    {"a token after a long cache",
     2,
     4,
     2,
     1,
     400,
     20,
     132,
     {.causal = true, .query_offset = 399, .window = 300},
     .has_mask = true},
    {"tokens after a long cache",
     1,
     2,
     1,
     9,
     400,
     6,
     6,
     {.causal = true, .query_offset = 380, .window = 194, .dropout = 0.1}},
    {"all at once",
     1,
     2,
     1,
     20,
     70,
     68,
     65,
     {.causal = true, .query_offset = 50, .softcap = 3, .dropout = 0.1},
     .has_mask = true},
    {"no keys", 1, 1, 1, 3, 0, 4, 4, {0}},
    {"no queries", 1, 1, 1, 0, 3, 4, 4, {0}},
    {"no heads of queries", 1, 0, 1, 3, 3, 4, 4, {0}},
    {"no values", 1, 1, 1, 3, 200, 4, 0, {0}},
    {"no dimensions", 1, 1, 1, 3, 3, 0, 4, {0}},
};

static hp_tensor attend(const void *settings, const hp_tensor *inputs) {
    hp_attention_options options = *(const hp_attention_options *)settings;
    options.size = sizeof options;
    options.mask = inputs[MASK];
    options.positions = inputs[POSITIONS];
    return hp_attention(c, inputs[QUERIES], inputs[KEYS], inputs[VALUES], &options);
}

static hp_tensor positions_of(const attention_case *one) {
    hp_tensor documents[MOST_DOCUMENTS];
    for (int i = 0; i < MOST_DOCUMENTS; i++)
        documents[i] = hp_arange(c, 0, one->documents[i]);
    return hp_cat(c, documents, MOST_DOCUMENTS, 0);
}

/* It hides about a sixth of the scores. */
static hp_tensor mask_of(const attention_case *one) {
    hp_tensor mask = random_floats(HP_INTS(one->batch, 1, one->queries, one->keys));
    return hp_where(c, hp_lt(c, mask, hp_number(c, -1)), hp_number(c, -INFINITY), mask);
}

static hp_tensor with_token_set(hp_tensor x, int64_t token, double value) {
    hp_tensor tokens = hp_unsqueeze(c, hp_arange(c, 0, hp_tensor_size(c, x, TOKENS)), 1);
    return hp_where(c, hp_eq(c, tokens, hp_integer(c, token)), hp_number(c, value), x);
}

static void try_attention(const attention_case *one) {
    op_trial trial = {
        .name = one->name, .apply = attend, .settings = &one->options, .learned = VALUES + 1};
    hp_tensor *in = trial.inputs;
    in[QUERIES] = random_floats(HP_INTS(one->batch, one->heads, one->queries, one->head_dim));
    in[KEYS] = random_floats(HP_INTS(one->batch, one->kv_heads, one->keys, one->head_dim));
    in[VALUES] = random_floats(HP_INTS(one->batch, one->kv_heads, one->keys, one->value_dim));
    in[MASK] = one->has_mask ? mask_of(one) : NULL;
    in[POSITIONS] = one->documents[0] > 0 ? positions_of(one) : NULL;
    if (one->is_poisoned) {
        in[KEYS] = with_token_set(in[KEYS], one->keys / 2, NAN);
        in[VALUES] = with_token_set(in[VALUES], one->keys / 2 + 1, INFINITY);
    }
    expect_bits_of_cpu(&trial);
}

/* As GPT-2 has them: views of one projection, here [2, length, 3 * 3 heads * 8]. */
static hp_tensor attend_to_projection(const void *settings, const hp_tensor *inputs) {
    hp_tensor parts[MOST_INPUTS] = {0};
    hp_split(c, inputs[0], -1, NULL, parts, VALUES + 1);
    for (int i = QUERIES; i <= VALUES; i++)
        parts[i] = hp_transpose(c, hp_reshape(c, parts[i], HP_INTS(2, -1, 3, 8)), 1, TOKENS);
    return attend(settings, parts);
}

static attention_case draw_attention_case(void) {
    static const int64_t DIMS[] = {1, 7, 16, 64, 65, 80, 128, 256};
    attention_case one = {.name = "a random case"};
    one.batch = 1 + draw_below(2);
    one.kv_heads = 1 + draw_below(2);
    one.heads = one.kv_heads * (1 + draw_below(3));
    one.queries = 1 + draw_below(draw_below(3) ? 300 : 3);
    one.keys = 1 + draw_below(400);
    one.head_dim = DIMS[draw_below(COUNT_OF(DIMS))];
    one.value_dim = DIMS[draw_below(COUNT_OF(DIMS))];
    one.options.causal = draw_below(4) > 0;
    one.options.window = one.options.causal && draw_below(2) ? draw_below(300) : 0;
    one.options.softcap = draw_below(4) ? 0 : 3;
    one.options.dropout = draw_below(4) ? 0 : 0.3;
    one.has_mask = draw_below(4) == 0;
    one.is_poisoned = draw_below(4) == 0;
    if (draw_below(3) == 0) {
        one.keys = one.queries;
        one.documents[0] = 1 + draw_below(one.queries);
        one.documents[1] = one.queries - one.documents[0];
    } else if (one.options.causal && draw_below(2)) {
        one.options.query_offset = draw_below(one.keys);
    }
    return one;
}

TEST(attention_has_the_bits_of_the_cpu) {
    enum { RANDOM_CASES = 200 };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        try_attention(&CASES[i]);
    expect_bits_of_cpu(&(op_trial){.name = "one projection",
                                   .apply = attend_to_projection,
                                   .settings = &(hp_attention_options){.causal = true},
                                   .inputs = {random_floats(HP_INTS(2, 70, 3 * 3 * 8))},
                                   .learned = 1});
    if (!test_gpu_is_thorough())
        return;
    try_attention(&(attention_case){"GPT-2", 1, 12, 12, 1024, 1024, 64, 64, {.causal = true}});
    for (int i = 0; i < RANDOM_CASES; i++) {
        attention_case one = draw_attention_case();
        hp_scope_begin(c);
        try_attention(&one);
        hp_scope_end(c);
    }
}

/* ---- The ops on rows ---- */

static hp_tensor layer_norm(const void *epsilon, const hp_tensor *inputs) {
    return hp_layer_norm(c, inputs[0], inputs[1], inputs[2], *(const double *)epsilon);
}

static hp_tensor rms_norm(const void *epsilon, const hp_tensor *inputs) {
    return hp_rms_norm(c, inputs[0], inputs[1], *(const double *)epsilon);
}

static hp_tensor softmax(const void *takes_log, const hp_tensor *inputs) {
    return (*(const bool *)takes_log ? hp_log_softmax : hp_softmax)(c, inputs[0], -1);
}

/* The heads are a view of [batch, length, heads, width], as in a model. */
static hp_tensor rope(const void *factor, const hp_tensor *inputs) {
    return hp_rope(c, hp_transpose(c, inputs[0], 1, TOKENS), inputs[1], inputs[2],
                   *(const double *)factor);
}

static void try_norms(int64_t rows, int64_t width) {
    op_trial trial = {.name = "layer norm", .apply = layer_norm, .settings = &(double){1e-5}};
    trial.inputs[0] = random_floats(HP_INTS(rows, width));
    for (trial.learned = 1; trial.learned < 3; trial.learned++) {
        expect_bits_of_cpu(&trial);
        trial.inputs[trial.learned] = random_floats(HP_INTS(width));
    }
    expect_bits_of_cpu(&trial);
    trial.name = "RMS norm";
    trial.apply = rms_norm;
    for (trial.learned = 1; trial.learned < 3; trial.learned++)
        expect_bits_of_cpu(&trial);
}

/* Its backward is a formula in other ops. */
static void try_softmax(int64_t rows, int64_t width) {
    hp_tensor x = hp_mul(c, random_floats(HP_INTS(rows, width)), hp_number(c, 20));
    for (int i = 0; i < 2; i++)
        expect_bits_of_cpu(&(op_trial){
            .name = "softmax", .apply = softmax, .settings = &(bool){i == 1}, .inputs = {x}});
}

static void try_rope(int64_t width, int64_t pairs) {
    enum { LENGTH = 37 };
    op_trial trial = {.name = "RoPE", .apply = rope, .settings = &(double){1.2}, .learned = 1};
    trial.inputs[0] = random_floats(HP_INTS(2, LENGTH, 3, width));
    trial.inputs[1] = hp_mul(c, hp_arange(c, 0, LENGTH), hp_integer(c, 99991));
    trial.inputs[2] = hp_random_uniform(c, HP_FLOAT32, HP_INTS(pairs));
    expect_bits_of_cpu(&trial);
}

/* The widths have up to seven runs, whose totals are added as a tree that is not full. */
TEST(norms_softmax_and_rope_have_the_bits_of_the_cpu) {
    static const int64_t SHAPES[][2] = {{1, 1},    {67, 130},  {33, 768}, {5, 2048},
                                        {3, 4097}, {2, 13000}, {0, 4},    {3, 0}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        try_norms(SHAPES[i][0], SHAPES[i][1]);
        try_softmax(SHAPES[i][0], SHAPES[i][1]);
    }
    try_rope(64, 32);
    try_rope(47, 13);
    try_rope(4, 0);
}
