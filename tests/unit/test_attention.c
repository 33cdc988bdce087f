/* Attention, RoPE, the norms and the losses at sizes that cross their blocks: their written
 * arithmetic, and that no cut changes a bit. */
#include <float.h>

#include "runtime/context.h"
#include "support/blocks.h"

#define OPTIONS(...) ((hp_attention_options){.size = sizeof(hp_attention_options), __VA_ARGS__})

enum { QUERIES, KEYS, VALUES, OUT, RESULTS, TOKENS = 2 /* their dimension */ };

typedef struct attention_case {
    int64_t heads;
    int64_t kv_heads;
    int64_t queries;
    int64_t keys;
    int64_t dim;
    int64_t document; /* the length of each but the last, or 0 */
    hp_attention_options options;
} attention_case;

static const attention_case CASES[] = {
    {.heads = 3,
     .kv_heads = 1,
     .queries = 150,
     .keys = 150,
     .dim = 32,
     .options = {.causal = true}},
    {.heads = 1,
     .kv_heads = 1,
     .queries = 70,
     .keys = 70,
     .dim = 256,
     .options = {.causal = true, .softcap = 5}},
    {.heads = 2, .kv_heads = 2, .queries = 67, .keys = 131, .dim = 5, .options = {.dropout = 0.2}},
    {.heads = 2,
     .kv_heads = 1,
     .queries = 200,
     .keys = 200,
     .dim = 96,
     .document = 170,
     .options = {.causal = true, .window = 70, .softcap = 2, .dropout = 0.1}},
    {.heads = 4,
     .kv_heads = 2,
     .queries = 1,
     .keys = 700,
     .dim = 20,
     .options = {.causal = true, .query_offset = 699, .window = 600}},
    {.heads = 2,
     .kv_heads = 1,
     .queries = 9,
     .keys = 600,
     .dim = 16,
     .options = {.causal = true, .query_offset = 591, .window = 400, .scale = 0.7}},
    /* The last queries' windows lie past the last key. */
    {.heads = 1,
     .kv_heads = 1,
     .queries = 140,
     .keys = 50,
     .dim = 8,
     .options = {.causal = true, .window = 3}},
};

static int count_cases(void) {
    return COUNT_OF(CASES);
}

/* The gradients of the inputs, and the output. */
typedef struct attention_results {
    hp_tensor of[RESULTS];
} attention_results;

static hp_tensor leaf_in(hp_dtype dtype, int64_t heads, int64_t length, int64_t dim) {
    hp_tensor x =
        hp_cast(c, hp_random_normal(c, HP_FLOAT32, HP_INTS(1, heads, length, dim)), dtype);
    hp_tensor_set_requires_grad(c, x, true);
    return x;
}

static attention_results attend(const hp_tensor *inputs, hp_tensor grad,
                                hp_attention_options options) {
    attention_results found = {
        .of[OUT] = hp_attention(c, inputs[QUERIES], inputs[KEYS], inputs[VALUES], &options)};
    hp_backward(c, total(hp_mul(c, found.of[OUT], hp_detach(c, grad))));
    for (int i = QUERIES; i <= VALUES; i++)
        found.of[i] = take_grad(inputs[i]);
    return found;
}

static attention_results run_case(const attention_case *one, hp_dtype dtype) {
    hp_ctx_set_seed(c, 1);
    hp_tensor inputs[RESULTS];
    for (int i = 0; i < RESULTS; i++)
        inputs[i] = i == KEYS || i == VALUES ? leaf_in(dtype, one->kv_heads, one->keys, one->dim)
                                             : leaf_in(dtype, one->heads, one->queries, one->dim);
    hp_attention_options options = one->options;
    options.size = sizeof options;
    if (one->document > 0)
        options.positions = hp_cat(
            c,
            HP_TENSORS(hp_arange(c, 0, one->document), hp_arange(c, 0, one->keys - one->document)),
            0);
    return attend(inputs, inputs[OUT], options);
}

TEST_EACH(no_number_of_threads_changes_a_bit_of_attention, count_cases) {
    pool_resize(c, 1);
    attention_results alone = run_case(&CASES[_i], HP_FLOAT32);
    for (int threads = 3; threads <= 12; threads *= 4) {
        pool_resize(c, threads);
        attention_results cut = run_case(&CASES[_i], HP_FLOAT32);
        for (int i = 0; i < RESULTS; i++)
            EXPECT_SAME(cut.of[i], alone.of[i]);
    }
}

TEST_EACH(attention_is_close_to_that_of_float64, count_cases) {
    pool_resize(c, 3);
    attention_results narrow = run_case(&CASES[_i], HP_FLOAT32);
    attention_results wide = run_case(&CASES[_i], HP_FLOAT64);
    for (int i = 0; i < RESULTS; i++)
        ck_assert_double_lt(relative_error(narrow.of[i], wide.of[i], 0), 5e-6);
}

TEST(a_token_after_a_cache_has_the_bits_that_it_has_in_a_batch) {
    enum { LENGTH = 330 };
    pool_resize(c, 2);
    hp_tensor queries = leaf_in(HP_FLOAT32, 3, LENGTH, 8);
    hp_tensor keys = leaf_in(HP_FLOAT32, 1, LENGTH, 8);
    hp_attention_options options = OPTIONS(.causal = true, .window = 290, .softcap = 3);
    hp_tensor all = hp_attention(c, queries, keys, keys, &options);
    for (int64_t token = 0; token < LENGTH; token += 47) {
        hp_tensor seen = hp_slice(c, keys, TOKENS, 0, token + 1, 1);
        options.query_offset = token;
        EXPECT_SAME(hp_attention(c, hp_slice(c, queries, TOKENS, token, token + 1, 1), seen, seen,
                                 &options),
                    hp_slice(c, all, TOKENS, token, token + 1, 1));
    }
}

TEST(a_nan_reaches_only_the_queries_that_see_it) {
    enum { LENGTH = 90, BAD = 37, WINDOW = 10 };
    hp_tensor x = hp_detach(c, leaf_in(HP_FLOAT32, 1, LENGTH, 4));
    hp_tensor is_bad = hp_unsqueeze(c, hp_eq(c, hp_arange(c, 0, LENGTH), hp_integer(c, BAD)), 1);
    hp_tensor spoiled = hp_where(c, is_bad, hp_number(c, NAN), x);
    hp_tensor out =
        hp_attention(c, x, spoiled, spoiled, &OPTIONS(.causal = true, .window = WINDOW));
    float sums[LENGTH];
    hp_tensor_read(c, hp_sum(c, out, HP_INTS(-1), false), sums, HP_FLOAT32, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        ck_assert_int_eq(isnan(sums[i]) != 0, i >= BAD && i < BAD + WINDOW);
}

TEST(a_bad_window_or_soft_cap_is_refused) {
    hp_tensor x = leaf_in(HP_FLOAT32, 1, 2, 2);
    hp_attention(c, x, x, x, &OPTIONS(.window = 4));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "needs `causal`");
    hp_attention(c, x, x, x, &OPTIONS(.causal = true, .window = -1));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the window is -1");
    hp_attention(c, x, x, x, &OPTIONS(.softcap = NAN));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the soft cap is");
    hp_linear_cross_entropy(
        c, x, x, x,
        &(hp_linear_loss_options){.size = sizeof(hp_linear_loss_options), .softcap = -1});
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the soft cap is -1");
    hp_tensor widest = hp_attention(c, x, x, x, &OPTIONS(.causal = true, .window = INT64_MAX));
    EXPECT_SAME(widest, hp_attention(c, x, x, x, &OPTIONS(.causal = true)));
}

/* ---- docs/arithmetic.md, followed word for word, for one causal head ---- */

enum { LENGTH = 140, DIM = 2, BLOCK = 64 };

static const float SCALE = 0.9F;

typedef struct written_head {
    float in[RESULTS][LENGTH][DIM]; /* at OUT, the output's gradient */
    float results[RESULTS][LENGTH][DIM];
} written_head;

static float weight_of(float x) {
    static const float COEFFICIENTS[] = {0x1.3cea88p-7F, 0x1.c6b752p-5F, 0x1.ebf9bcp-3F,
                                         0x1.62e42ap-1F, 1};
    if (x < -40)
        return 0;
    float n = fmaf(x, 0x1.715476p0F, 12583039) - 12583039;
    float r = fmaf(x, 0x1.715476p0F, -n);
    float p = 0x1.5bba18p-10F;
    for (size_t i = 0; i < COUNT_OF(COEFFICIENTS); i++)
        p = fmaf(p, r, COEFFICIENTS[i]);
    return ldexpf(p, (int)n);
}

static float chain_of(const float *x, float factor, const float *y) {
    return fmaf(x[1] * factor, y[1], fmaf(x[0] * factor, y[0], 0));
}

static void add_term(float *sums, float weight, const float *row) {
    for (int d = 0; d < DIM; d++)
        sums[d] = fmaf(weight, row[d], sums[d]);
}

static void write_query(written_head *h, int i) {
    float m = -FLT_MAX;
    float l = 0;
    float *out = h->results[OUT][i];
    float s[LENGTH];
    for (int first = 0; first <= i; first += BLOCK) {
        float own_m = -FLT_MAX;
        float own_l = 0;
        float own_out[DIM] = {0};
        for (int j = first; j <= i && j < first + BLOCK; j++) {
            s[j] = chain_of(h->in[QUERIES][i], SCALE, h->in[KEYS][j]);
            own_m = fmaxf(own_m, s[j]);
        }
        for (int j = first; j <= i && j < first + BLOCK; j++) {
            own_l += weight_of(s[j] - own_m);
            add_term(own_out, weight_of(s[j] - own_m), h->in[VALUES][j]);
        }
        float both = fmaxf(m, own_m);
        l = fmaf(own_l, weight_of(own_m - both), l * weight_of(m - both));
        for (int d = 0; d < DIM; d++)
            out[d] = fmaf(own_out[d], weight_of(own_m - both), out[d] * weight_of(m - both));
        m = both;
    }
    for (int d = 0; d < DIM; d++)
        out[d] = fmaf(out[d], 1 / l, 0);
    const float *grad = h->in[OUT][i];
    float expected = grad[0] * out[0] + grad[1] * out[1]; /* two lanes of a dot product */
    for (int j = 0; j <= i; j++) {
        float p = weight_of(s[j] - m) * (1 / l);
        float ds = p * fmaf(chain_of(grad, 1, h->in[VALUES][j]), SCALE, -(expected * SCALE));
        add_term(h->results[VALUES][j], p, grad);
        add_term(h->results[KEYS][j], ds, h->in[QUERIES][i]);
        add_term(h->results[QUERIES][i], ds, h->in[KEYS][j]);
    }
}

TEST(attention_has_the_bits_of_its_written_definition) {
    static written_head head;
    hp_tensor inputs[RESULTS];
    for (int i = 0; i < RESULTS; i++) {
        inputs[i] = hp_detach(c, hp_mul(c, leaf_in(HP_FLOAT32, 1, LENGTH, DIM), hp_number(c, 3)));
        hp_tensor_set_requires_grad(c, inputs[i], true);
        hp_tensor_read(c, inputs[i], head.in[i], HP_FLOAT32, (int64_t)LENGTH * DIM);
    }
    for (int i = 0; i < LENGTH; i++)
        write_query(&head, i);
    attention_results ours = attend(inputs, inputs[OUT], OPTIONS(.causal = true, .scale = SCALE));
    for (int i = 0; i < RESULTS; i++)
        EXPECT_SAME(ours.of[i],
                    hp_tensor_from(c, head.results[i], HP_FLOAT32, HP_INTS(1, 1, LENGTH, DIM)));
}

/* ---- RoPE ---- */

/* Each call differs from an earlier one in one thing, or returns to angles that are still kept. */
TEST(rope_never_takes_the_table_of_other_angles) {
    static const struct {
        int64_t first;
        int64_t length;
        double theta;
        double factor;
    } CALLS[] = {{0, 9, 100, 1}, {1, 9, 100, 1}, {0, 9, 100, 1}, {0, 9, 200, 1}, {0, 9, 200, 2},
                 {0, 9, 200, 1}, {0, 8, 200, 1}, {0, 0, 200, 1}, {0, 9, 100, 1}};
    for (size_t i = 0; i < COUNT_OF(CALLS); i++) {
        hp_tensor x = hp_transpose(c, leaf_in(HP_FLOAT32, CALLS[i].length, 3, 40), 1, TOKENS);
        hp_tensor positions = hp_arange(c, CALLS[i].first, CALLS[i].first + CALLS[i].length);
        hp_tensor frequencies =
            hp_rotary_angles(c, hp_full(c, 1, HP_INT64, NULL, 0), 40, CALLS[i].theta);
        hp_tensor angles = hp_rotary_angles(c, positions, 40, CALLS[i].theta);
        hp_tensor_set_requires_grad(c, angles, true); /* so that other ops rotate */
        EXPECT_SAME(hp_rope(c, x, positions, frequencies, CALLS[i].factor),
                    hp_mul(c, hp_rotary(c, x, angles), hp_number(c, CALLS[i].factor)));
    }
}

TEST(rope_refuses_operands_that_do_not_fit) {
    hp_tensor x = leaf_in(HP_FLOAT32, 1, 3, 5);
    hp_tensor two = hp_full(c, 1, HP_FLOAT32, HP_INTS(2));
    hp_rope(c, x, hp_arange(c, 0, 4), two, 1);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "do not fit");
    hp_rope(c, x, hp_arange(c, 0, 3), hp_full(c, 1, HP_FLOAT32, HP_INTS(3)), 1);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "do not fit");
    hp_rope(c, x, hp_arange(c, 0, 3), random_leaf(HP_INTS(2)), 1);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "use hp_rotary");
}

/* ---- Norms and losses ---- */

TEST(no_number_of_threads_changes_the_gradients_of_a_norm) {
    hp_tensor leaves[] = {random_leaf(HP_INTS(200, 210)), NULL, NULL};
    leaves[1] = random_leaf(HP_INTS(210));
    leaves[2] = random_leaf(HP_INTS(210));
    hp_tensor alone[COUNT_OF(leaves)];
    for (int threads = 1; threads <= 5; threads += 4) {
        pool_resize(c, threads);
        hp_tensor y = hp_layer_norm(c, leaves[0], leaves[1], leaves[2], 1e-5);
        hp_backward(c, total(hp_mul(c, y, y)));
        for (size_t i = 0; i < COUNT_OF(leaves); i++) {
            if (threads == 1)
                alone[i] = take_grad(leaves[i]);
            else
                EXPECT_SAME(take_grad(leaves[i]), alone[i]);
        }
    }
}

TEST(the_chunks_of_a_head_and_its_loss_change_no_bit) {
    enum { CLASSES = 4000 };
    hp_tensor x = random_leaf(HP_INTS(5, 6));
    hp_tensor weight = random_leaf(HP_INTS(CLASSES, 6));
    hp_tensor targets =
        hp_tensor_from(c, (const int64_t[]){0, 767, 768, 3072, CLASSES - 1}, HP_INT64, HP_INTS(5));
    hp_tensor whole = hp_cross_entropy(c, hp_linear(c, x, weight, NULL), targets, NULL);
    hp_backward(c, whole);
    hp_tensor x_grad = take_grad(x);
    hp_tensor weight_grad = take_grad(weight);
    hp_tensor chunked = hp_linear_cross_entropy(c, x, weight, targets, NULL);
    hp_backward(c, chunked);
    EXPECT_SAME(chunked, whole);
    EXPECT_SAME(take_grad(x), x_grad);
    EXPECT_SAME(take_grad(weight), weight_grad);
}
