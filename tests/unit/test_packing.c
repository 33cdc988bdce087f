/* The fused head and adapters, attention over documents and their shared prefixes, at sizes that
 * the ops' samples do not reach. */
#include "nn/packing.h"
#include "ops/lora_linear.h"
#include "support/support.h"

enum { TOKENS = 90, WIDTH = 40, CLASSES = 7001, STAND_INS = 2 };
enum { X, WEIGHT, ROWS, LEAVES };

/* The classes of the rows that stand in. They lie in the first chunk and in the last. */
static const int64_t ROW_IDS[STAND_INS] = {3, CLASSES - 1};

static hp_tensor random_leaf(const int64_t *sizes, int64_t rank) {
    hp_tensor leaf = hp_random_normal(c, HP_FLOAT32, sizes, rank);
    hp_tensor_set_requires_grad(c, leaf, true);
    return leaf;
}

/* A third of them are ignored, and some are the classes of ROW_IDS. */
static hp_tensor make_targets(void) {
    int64_t values[TOKENS];
    for (int64_t i = 0; i < TOKENS; i++)
        values[i] = i % 3 == 0 ? HP_IGNORED_TARGET : i < 6 ? ROW_IDS[i % 2] : i * 7919 % CLASSES;
    return hp_tensor_from(c, values, HP_INT64, HP_INTS(TOKENS));
}

static void differentiate(hp_tensor loss, const hp_tensor *leaves, int count, hp_tensor *grads) {
    hp_backward(c, loss);
    for (int i = 0; i < count; i++) {
        grads[i] = hp_clone(c, hp_tensor_grad(c, leaves[i]));
        hp_tensor_set_grad(c, leaves[i], NULL);
    }
}

static hp_tensor fused_loss(const hp_tensor leaves[LEAVES]) {
    hp_linear_loss_options options = {.size = sizeof options,
                                      .rows = leaves[ROWS],
                                      .row_ids =
                                          hp_tensor_from(c, ROW_IDS, HP_INT64, HP_INTS(STAND_INS))};
    return hp_linear_cross_entropy(c, leaves[X], leaves[WEIGHT], make_targets(), &options);
}

static void make_leaves(hp_tensor leaves[LEAVES]) {
    leaves[X] = random_leaf(HP_INTS(TOKENS, WIDTH));
    leaves[WEIGHT] = random_leaf(HP_INTS(CLASSES, WIDTH));
    leaves[ROWS] = random_leaf(HP_INTS(STAND_INS, WIDTH));
}

TEST(a_head_in_chunks_has_the_loss_and_gradients_of_the_whole) {
    hp_tensor leaves[LEAVES];
    hp_tensor fused[LEAVES];
    hp_tensor whole[LEAVES];
    make_leaves(leaves);
    hp_tensor loss = fused_loss(leaves);
    differentiate(loss, leaves, LEAVES, fused);
    hp_tensor weight =
        hp_cat(c,
               HP_TENSORS(hp_slice(c, leaves[WEIGHT], 0, 0, ROW_IDS[0], 1),
                          hp_slice(c, leaves[ROWS], 0, 0, 1, 1),
                          hp_slice(c, leaves[WEIGHT], 0, ROW_IDS[0] + 1, ROW_IDS[1], 1),
                          hp_slice(c, leaves[ROWS], 0, 1, 2, 1)),
               0);
    hp_tensor expected =
        hp_cross_entropy(c, hp_linear(c, leaves[X], weight, NULL), make_targets(), NULL);
    differentiate(expected, leaves, LEAVES, whole);
    ck_assert_double_lt(relative_error(loss, expected, 0), 1e-6);
    for (int i = 0; i < LEAVES; i++)
        ck_assert_double_lt(relative_error(fused[i], whole[i], 0), 1e-5);
}

TEST(a_head_in_chunks_has_the_same_bits_on_any_threads) {
    static float grads[2][TOKENS * WIDTH];
    hp_ctx *own = c;
    for (int run = 0; run < 2; run++) {
        hp_tensor leaves[LEAVES];
        hp_ctx_create(&(hp_ctx_options){.size = sizeof(hp_ctx_options), .threads = 1 + 2 * run},
                      &c);
        make_leaves(leaves);
        hp_backward(c, fused_loss(leaves));
        hp_tensor_read(c, hp_tensor_grad(c, leaves[X]), grads[run], HP_FLOAT32,
                       COUNT_OF(grads[run]));
        EXPECT_OK();
        hp_ctx_destroy(c);
    }
    c = own;
    ck_assert_mem_eq(grads[0], grads[1], sizeof grads[0]);
}

TEST(a_large_vocabulary_takes_memory_for_only_some_logits) {
    enum { LARGE = 262144, LENGTH = 1024 }; /* whose logits would be 1 GiB */
    hp_tensor x = hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(LENGTH, 4));
    hp_tensor weight = hp_tensor_empty(c, "meta", HP_FLOAT32, HP_INTS(LARGE, 4));
    hp_tensor targets = hp_tensor_empty(c, "meta", HP_INT64, HP_INTS(LENGTH));
    hp_tensor_set_requires_grad(c, x, true);
    hp_backward(c, hp_linear_cross_entropy(c, x, weight, targets, NULL));
    hp_memory_usage usage = {.size = sizeof usage};
    hp_ctx_memory(c, &usage);
    ck_assert_int_lt(usage.meta_peak_bytes, 70 << 20);
}

static void run_small_head_and_attention(void) {
    hp_tensor x = random_leaf(HP_INTS(1, 1, 6, 2));
    hp_attention_options options = {
        .size = sizeof options,
        .causal = true,
        .positions = hp_tensor_from(c, (int64_t[]){0, 1, 0, 1, 2, 0}, HP_INT64, HP_INTS(6))};
    x = hp_reshape(c, hp_attention(c, x, x, x, &options), HP_INTS(6, 2));
    hp_backward(c, hp_linear_cross_entropy(c, x, random_leaf(HP_INTS(5, 2)),
                                           hp_full(c, 1, HP_INT64, HP_INTS(6)), NULL));
}

TEST(any_allocation_may_fail) {
    ck_assert_int_gt(check_every_allocation(run_small_head_and_attention), 20);
}

TEST(a_document_has_the_bits_that_it_has_alone) {
    enum { BEFORE = 45, LENGTH = 110 };
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(1, 2, BEFORE + LENGTH, 8));
    hp_tensor alone = hp_slice(c, x, 2, BEFORE, BEFORE + LENGTH, 1);
    hp_attention_options options = {.size = sizeof options, .causal = true};
    hp_tensor expected = hp_attention(c, alone, alone, alone, &options);
    options.positions = hp_cat(c, HP_TENSORS(hp_arange(c, 0, BEFORE), hp_arange(c, 0, LENGTH)), 0);
    hp_tensor packed = hp_attention(c, x, x, x, &options);
    ck_assert_double_eq(
        relative_error(hp_slice(c, packed, 2, BEFORE, BEFORE + LENGTH, 1), expected, 0), 0);
    hp_attention(c, alone, alone, alone, &options);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "do not fit 110 queries");
}

TEST(documents_share_the_tokens_of_a_common_prefix_and_no_others) {
    static const int64_t IDS[] = {5, 6, 9, 1, /**/ 4, 6, 9, /**/ 5, 6, 7, 1, /**/ 5, 6, 9};
    static const int64_t POSITIONS[] = {0, 1, 2, 3, /**/ 0, 1, 2, /**/ 0, 1, 2, 3, /**/ 0, 1, 2};
    hp_tensor tokens = hp_tensor_from(c, IDS, HP_INT64, HP_INTS(1, COUNT_OF(IDS)));
    hp_tensor positions = hp_tensor_from(c, POSITIONS, HP_INT64, HP_INTS(COUNT_OF(IDS)));
    packing *packed = packing_create(c, tokens, positions, true);
    hp_tensor distinct = packing_to_distinct(c, packed, tokens, 1);
    EXPECT_VALUES(distinct, 4, 6, 9, 5, 6, 7, 1, 9, 1);
    EXPECT_VALUES(packing_to_distinct(c, packed, positions, 0), 0, 1, 2, 0, 1, 2, 3, 2, 3);
    ck_assert_double_eq(relative_error(packing_to_all(c, packed, distinct, 1), tokens, 0), 0);
    object_release(c, packed);
}

static int count_gates(void) {
    return 2;
}

TEST_EACH(swiglu_and_geglu_have_the_bits_of_their_two_ops, count_gates) {
    hp_tensor leaves[] = {random_leaf(HP_INTS(999)), random_leaf(HP_INTS(999))};
    hp_tensor weights = hp_random_normal(c, HP_FLOAT32, HP_INTS(999));
    hp_tensor results[] = {(_i ? hp_geglu : hp_swiglu)(c, leaves[0], leaves[1]),
                           hp_mul(c, (_i ? hp_gelu_tanh : hp_silu)(c, leaves[0]), leaves[1])};
    hp_tensor grads[2][2];
    for (int way = 0; way < 2; way++)
        differentiate(hp_matmul(c, results[way], weights), leaves, 2, grads[way]);
    ck_assert_double_eq(relative_error(results[0], results[1], 0), 0);
    for (int i = 0; i < 2; i++)
        ck_assert_double_eq(relative_error(grads[0][i], grads[1][i], 0), 0);
}

static int count_layouts(void) {
    return 2;
}

/* It is large enough for the family's own GEMM, and has edges in every direction. */
TEST_EACH(a_fused_adapter_has_the_results_of_its_separate_ops, count_layouts) {
    enum { LENGTH = 301, INPUTS = 395, OUTPUTS = 203, RANK = 7 };
    hp_tensor leaves[] = {random_leaf(HP_INTS(LENGTH, INPUTS)), random_leaf(HP_INTS(RANK, INPUTS)),
                          random_leaf(HP_INTS(OUTPUTS, RANK))};
    hp_tensor weight = hp_random_normal(c, HP_FLOAT32, HP_INTS(OUTPUTS, INPUTS));
    hp_tensor bias = hp_random_normal(c, HP_FLOAT32, HP_INTS(OUTPUTS));
    hp_tensor seed = hp_random_normal(c, HP_FLOAT32, HP_INTS(LENGTH * OUTPUTS));
    hp_tensor stored = _i ? hp_clone(c, hp_transpose(c, weight, 0, 1)) : weight;
    hp_tensor low = hp_mul(c, hp_linear(c, leaves[0], leaves[1], NULL), hp_number(c, 0.5));
    hp_tensor results[] = {
        lora_linear(c, leaves[0], stored, bias, leaves[1], leaves[2],
                    (lora_linear_attributes){.scale = 0.5, .is_transposed = _i}),
        hp_add(c, hp_linear(c, leaves[0], weight, bias), hp_linear(c, low, leaves[2], NULL))};
    hp_tensor grads[2][COUNT_OF(leaves)];
    for (int way = 0; way < 2; way++)
        differentiate(hp_matmul(c, hp_flatten(c, results[way], 0, 1), seed), leaves,
                      COUNT_OF(leaves), grads[way]);
    ck_assert_double_lt(relative_error(results[0], results[1], 0), 1e-5);
    for (size_t i = 0; i < COUNT_OF(leaves); i++)
        ck_assert_double_lt(relative_error(grads[0][i], grads[1][i], 0), 1e-5);
}
