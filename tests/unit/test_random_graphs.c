/* Seeded random graphs of public ops on float64 [3, 4] tensors, with shared and unused branches. */
#include "support/blocks.h"

enum { GRAPHS = 60, LEAVES = 3, NODES = 12, ROWS = 3, COLUMNS = 4, KINDS = 20 };

static struct {
    int64_t kind;
    int64_t left;
    int64_t right;
} program[NODES];

static double values[LEAVES][ROWS * COLUMNS];

static int count_graphs(void) {
    return GRAPHS;
}

static int count_few(void) {
    return 4;
}

static void draw_graph(int seed) {
    for (int skipped = 0; skipped < 100 * seed; skipped++)
        draw_below(2);
    for (int i = 0; i < NODES; i++) {
        program[i].kind = draw_below(KINDS);
        program[i].left = LEAVES + i - 1 - draw_below(2);
        program[i].right = draw_below(LEAVES + i);
    }
    for (int leaf = 0; leaf < LEAVES; leaf++)
        for (int i = 0; i < ROWS * COLUMNS; i++)
            values[leaf][i] = (double)draw_below(2000000) / 1e6 - 1;
}

static hp_tensor as_heads(hp_tensor x) {
    return hp_unsqueeze(c, hp_unsqueeze(c, x, 0), 0);
}

static hp_tensor as_matrix(hp_tensor x) {
    return hp_reshape(c, x, HP_INTS(ROWS, COLUMNS));
}

static hp_tensor combine(int64_t kind, hp_tensor a, hp_tensor b) {
    hp_tensor order = hp_tensor_from(c, (int32_t[]){2, 0, 0}, HP_INT32, HP_INTS(ROWS));
    hp_window_options same = {sizeof same, .same_padding = true};
    switch (kind) {
    case 0:
        return hp_add(c, a, b);
    case 1:
        return hp_mul(c, a, hp_tanh(c, b));
    case 2:
        return hp_div(c, a, hp_add(c, hp_mul(c, b, b), hp_integer(c, 1)));
    case 3:
        return hp_sub(c, hp_sin(c, a), hp_mean(c, b, HP_INTS(0), false));
    case 4:
        return hp_matmul(c, hp_softmax(c, hp_linear(c, a, b, NULL), 0), a);
    case 5:
        return hp_layer_norm(c, a, hp_select(c, b, 0, 0), hp_select(c, a, 0, -1), 0.1);
    case 6:
        return hp_gelu_tanh(c, hp_sub(c, a, b));
    case 7:
        return hp_cat(
            c, HP_TENSORS(hp_slice(c, a, 1, 1, INT64_MAX, 2), hp_slice(c, b, -1, -2, 9, 1)), 1);
    case 8:
        return as_matrix(hp_transpose(c, hp_silu(c, a), 0, 1));
    case 9:
        return as_matrix(
            hp_attention(c, as_heads(a), as_heads(b), as_heads(a),
                         &(hp_attention_options){sizeof(hp_attention_options), .causal = true}));
    case 10:
        return hp_add(c, hp_index_select(c, a, 0, order), hp_logsumexp(c, b, HP_INTS(-1), true));
    case 11:
        return hp_sigmoid(c, hp_cumsum(c, a, 1));
    case 12:
        return hp_add(c, a, hp_cross_entropy(c, b, order, NULL));
    case 13:
        return hp_pad(c, a, HP_INTS(1, -1, -1, 1), 0.5);
    case 14:
        return hp_var(c, hp_stack(c, HP_TENSORS(a, hp_cos(c, b)), 1), HP_INTS(1), false, 0);
    case 15:
        return hp_tanh(c, as_matrix(hp_conv2d(c, as_heads(a), as_heads(b), NULL, &same)));
    case 16:
        return hp_rms_norm(c, hp_rotary(c, a, hp_slice(c, b, 1, 0, 2, 1)), NULL, 0.1);
    case 17:
        return hp_scatter_add(c, a, 0, hp_unsqueeze(c, order, 1), b);
    case 18:
        return hp_add(
            c,
            hp_batch_norm(c, a, NULL, NULL,
                          &(hp_batch_norm_options){sizeof(hp_batch_norm_options), .epsilon = 0.1}),
            hp_mse_loss(c, hp_tanh(c, a), hp_tanh(c, b), NULL));
    default:
        return hp_log_softmax(c, hp_add(c, a, hp_prod(c, hp_tanh(c, b), HP_INTS(1), true)), 0);
    }
}

/* The nodes from `first` up to `end`. */
typedef struct stretch {
    int first;
    int end;
} stretch;

static stretch stretches[NODES][NODES + 1];
static uint64_t cuts; /* chooses the nested blocks and what they keep; 0 for none */

static hp_retention keep_some(void *payload, const hp_op_info *asked) {
    (void)payload;
    (void)asked;
    return (hp_retention)draw_below(HP_RETENTION_SWAP + 1);
}

static void run_stretch(stretch part, hp_tensor *made);

/* Takes all the tensors so far, and gives those and its own. */
BLOCK(stretch_as_block) {
    const stretch *part = payload;
    int middle = (part->first + part->end) / 2;
    memcpy(out, in, (size_t)in_count * sizeof(hp_tensor));
    run_stretch((stretch){.first = part->first, .end = middle}, out);
    run_stretch((stretch){.first = middle, .end = part->end}, out);
    DONE;
}

static void run_stretch(stretch part, hp_tensor *made) {
    uint64_t way =
        cuts ? random_bits(cuts, (uint64_t)part.first * NODES + (uint64_t)part.end) % 4 : 0;
    stretch *payload = &stretches[part.first][part.end];
    *payload = part;
    if (way > 0 && part.end - part.first > 1) {
        hp_recompute(c, CALLBACK(stretch_as_block, payload), made, LEAVES + part.first, made,
                     LEAVES + part.end, way == 1 ? POLICY(keep_some) : NULL);
        return;
    }
    for (int i = part.first; i < part.end; i++)
        made[LEAVES + i] = combine(program[i].kind, made[program[i].left], made[program[i].right]);
}

/* With `order` 2, the number is the squared length of the first leaf's gradient. */
static hp_tensor evaluate(int order, hp_tensor *leaves) {
    hp_tensor made[LEAVES + NODES];
    for (int leaf = 0; leaf < LEAVES; leaf++) {
        made[leaf] = leaves[leaf] =
            hp_tensor_from(c, values[leaf], HP_FLOAT64, HP_INTS(ROWS, COLUMNS));
        hp_tensor_set_requires_grad(c, leaves[leaf], true);
    }
    run_stretch((stretch){.first = 0, .end = NODES}, made);
    hp_tensor all = hp_mul(c, hp_mul(c, made[0], made[1]), made[2]);
    hp_tensor y = hp_sum(c, hp_sin(c, hp_add(c, all, made[LEAVES + NODES - 1])), NULL, 0, false);
    if (order == 1)
        return y;
    hp_tensor slope;
    hp_gradients(c, &y, 1,
                 &(hp_backward_options){sizeof(hp_backward_options), .create_graph = true,
                                        .inputs = leaves, .input_count = 1},
                 &slope);
    return hp_sum(c, hp_mul(c, slope, slope), NULL, 0, false);
}

static double central_difference(int order, double *value) {
    const double step = 1e-6;
    double center = *value;
    double slope = 0;
    for (int side = -1; side <= 1; side += 2) {
        *value = center + side * step;
        hp_scope_begin(c);
        slope += side * hp_tensor_item(c, evaluate(order, (hp_tensor[LEAVES]){0})) / (2 * step);
        hp_scope_end(c);
    }
    *value = center;
    return slope;
}

TEST_EACH(first_and_second_derivatives_match_finite_differences, count_graphs) {
    draw_graph(_i);
    for (int order = 1; order <= 2; order++) {
        hp_tensor leaves[LEAVES];
        hp_backward(c, evaluate(order, leaves));
        for (int leaf = 0; leaf < LEAVES; leaf++) {
            double slopes[ROWS * COLUMNS];
            for (int i = 0; i < ROWS * COLUMNS; i++)
                slopes[i] = central_difference(order, &values[leaf][i]);
            double error =
                relative_error(hp_tensor_grad(c, leaves[leaf]),
                               hp_tensor_from(c, slopes, HP_FLOAT64, HP_INTS(ROWS, COLUMNS)), 1);
            ck_assert_msg(error < 1e-6, "order %d, leaf %d is off by %g", order, leaf, error);
        }
    }
}

TEST_EACH(nested_blocks_with_any_policy_change_no_bit_of_either_derivative, count_graphs) {
    draw_graph(_i);
    for (int order = 1; order <= 2; order++) {
        hp_tensor plain[LEAVES];
        hp_tensor leaves[LEAVES];
        cuts = 0;
        hp_backward(c, evaluate(order, plain));
        for (cuts = 1; cuts <= 5; cuts++) {
            hp_backward(c, evaluate(order, leaves));
            EXPECT_OK();
            for (int leaf = 0; leaf < LEAVES; leaf++)
                EXPECT_SAME(hp_tensor_grad(c, leaves[leaf]), hp_tensor_grad(c, plain[leaf]));
        }
    }
}

static void differentiate_twice(void) {
    hp_backward(c, evaluate(2, (hp_tensor[LEAVES]){0}));
}

TEST_EACH(failing_each_allocation_in_turn_gives_the_first_error_and_no_leak, count_few) {
    draw_graph(_i);
    ck_assert_int_gt(check_every_allocation(differentiate_twice), 500);
}
