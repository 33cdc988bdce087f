/* Exercises of attention, RoPE, the norms and the softmaxes. */
#include "kernels/nn/attention.h"
#include "exercises/exercise.h"
#include "kernels/nn/norm.h"
#include "kernels/nn/rope.h"
#include "kernels/nn/softmax.h"

/* Every fifth size has rows of several runs of a sum. */
static void norms(const kernel_family *family, int64_t n) {
    norm_arguments a = {.x = in[0],
                        .weight = n % 3 ? in[1] : NULL,
                        .bias = n % 4 ? in[2] : NULL,
                        .out = out[0],
                        .moments = out[1],
                        .grad = in[3],
                        .weight_partials = out[2],
                        .bias_partials = n % 4 ? out[3] : NULL,
                        .rows = n % 5 ? NORM_TILE_ROWS + ROWS : 2,
                        .width = n % 5 ? n : 61 * n,
                        .epsilon = 0.01,
                        .centered = n % 2};
    family->norm(&a, items(0, a.rows));
    a.out = out[4];
    family->norm_backward(&a, items(0, a.rows));
    family->norm_weight_grads(&a,
                              items(0, divide_up(a.rows, NORM_TILE_ROWS) * norm_tiles_across(&a)));
}

static void batch_norms(const kernel_family *family, int64_t n) {
    batch_norm_arguments a = {.x = in[0],
                              .weight = n % 2 ? in[1] : NULL,
                              .bias = in[2],
                              .out = out[0],
                              .means = out[1],
                              .variances = out[1] + ROWS,
                              .grad = in[3],
                              .weight_grad = out[2],
                              .bias_grad = out[3],
                              .batch = 3,
                              .channels = ROWS,
                              .spatial_size = n,
                              .epsilon = 0.01};
    family->batch_norm(&a, items(0, ROWS));
    a.out = out[4];
    family->batch_norm_backward(&a, items(0, ROWS));
}

/* Two shards, of which the first comes in two chunks. Every fifth size has several blocks. */
static void cross_entropy(const kernel_family *family, int64_t n) {
    int64_t classes = n % 5 ? n : 23 * n;
    cross_entropy_partial partials[2 * ROWS];
    cross_entropy_arguments a = {
        .targets = (const int64_t[ROWS]){0, 3 * classes - 1, -1, classes, classes / 2},
        .stats = out[0],
        .grad = in[3],
        .rows = ROWS,
        .classes = classes,
        .shards = 2,
        .ignore_index = -1,
        .softcap = n % 2 ? 2.5 : 0};
    for (int chunk = 0; chunk < 3; chunk++) {
        a.logits = in[chunk];
        a.first_class = chunk * classes;
        a.partials = partials + chunk / 2 * ROWS;
        a.continues = chunk == 1;
        family->cross_entropy_partials(&a, items(0, ROWS));
    }
    a.partials = partials;
    a.out = out[1];
    family->cross_entropy_losses(&a, items(0, ROWS));
    for (int chunk = 0; chunk < 3; chunk++) {
        a.logits = in[chunk];
        a.first_class = chunk * classes;
        a.out = out[2 + chunk];
        family->cross_entropy_backward(&a, items(0, ROWS));
    }
}

static void rope(const kernel_family *family, int64_t n) {
    rope_table table = {.of = {.positions = (const int64_t[ROWS]){0, 1, -7, 4095, 1 << 20},
                               .frequencies = in[1],
                               .length = ROWS,
                               .pairs = n,
                               .factor = 1.25F},
                        .rows = out[0]};
    family->rope_table(&table, items(0, ROWS));
    int64_t width = 2 * n + n % 19;
    rope_arguments a = {.x = in[0],
                        .cosines = out[0],
                        .sines = out[0] + n,
                        .out = out[1],
                        .dimensions = {{.size = ROWS, .strides = {width, 2 * n, 2 * n, 3 * width}},
                                       {.size = 3, .strides = {ROWS * width, 0, 0, width}}},
                        .rank = 2,
                        .width = width,
                        .pairs = n,
                        .direction = n % 2 ? 1 : -1};
    family->rope(&a, items(1, 3 * ROWS));
}

static void softmax(const kernel_family *family, int64_t n) {
    family->softmax(&(softmax_arguments){.x = in[0], .out = out[0], .width = n}, items(0, ROWS));
    family->softmax(&(softmax_arguments){.x = in[0], .out = out[1], .width = n, .takes_log = true},
                    items(0, ROWS));
}

static head_array heads_in(float *data, int64_t rows, int64_t width) {
    return (head_array){.data = data, .head_stride = rows * width, .row_stride = width};
}

/* Backward takes the first KV head whole, and the second one's queries and keys apart. */
static void run_attention(const kernel_family *family, const attention_arguments *a) {
    int64_t needed = attention_scratch_elements(a);
    attention_part part = {.of = a, .job = ATTENTION_OUTPUTS, .keys = interval_up_to(a->key_count)};
    for (int64_t head = 0; head < a->head_count; head++) {
        part.kv_head = head / 2;
        part.heads = (interval){.begin = head, .end = head + 1};
        for (int64_t first = 0; first < a->query_count; first += ATTENTION_BLOCK) {
            part.queries = interval_part(interval_up_to(a->query_count), first, ATTENTION_BLOCK);
            family->attention(&part, items_with_scratch(1, needed));
        }
    }
    part.queries = interval_up_to(a->query_count);
    for (part.job = ATTENTION_ALL_GRADS; part.job <= ATTENTION_KEY_GRADS; part.job++) {
        part.kv_head = part.job != ATTENTION_ALL_GRADS;
        part.heads = (interval){.begin = 2 * part.kv_head, .end = 2 * part.kv_head + 2};
        family->attention_backward(&part, items_with_scratch(1, needed));
    }
}

static void attention(const kernel_family *family, int64_t n) {
    int64_t keys = n % 3 == 0 ? n : n / 2 + 7;
    int64_t head_dim = n % 37 + 1;
    int64_t value_dim = n % 41 + 1;
    attention_arguments a = {
        .queries = heads_in(in[0], n, head_dim),
        .keys = heads_in(in[1], keys, head_dim),
        .values = heads_in(in[2], keys, value_dim),
        .out = heads_in(out[0], n, value_dim),
        .mask = {.data = n % 5 == 0 ? in[3] : NULL, .row_stride = keys},
        .stats = heads_in(out[1], n, 2),
        .grad = heads_in(in[4], n, value_dim),
        .query_grad = heads_in(out[2], n, head_dim),
        .key_grad = heads_in(out[3], keys, head_dim),
        .value_grad = heads_in(out[4], keys, value_dim),
        .head_count = 4,
        .kv_head_count = 2,
        .query_count = n,
        .key_count = keys,
        .head_dim = head_dim,
        .value_dim = value_dim,
        .scale = 0.1,
        .softcap = n % 3 == 2 ? 1.5 : 0,
        .causal = n % 2 || n > 97,
        .window = n % 8 == 1 || n % 8 == 6 ? n / 4 : 0,
        .query_offset = n % 7 < 3 ? 0 : n % 23,
        .all_head_count = 4,
        .all_query_count = n,
        .all_key_count = keys,
        .dropout = {.key = 5, .threshold = n % 4 < 2 ? 0 : 1U << 30, .scale = 1.25},
    };
    run_attention(family, &a);
}

const exercise ATTENTION_EXERCISES[] = {
    {.name = "norms", .run = norms, .tolerance = 1e-5F},
    {.name = "batch norms", .run = batch_norms, .tolerance = 1e-5F},
    {.name = "cross-entropy", .run = cross_entropy, .tolerance = 1e-5F},
    {.name = "softmax", .run = softmax, .tolerance = 1e-5F},
    {.name = "attention", .run = attention, .tolerance = 1e-5F},
    {.name = "RoPE", .run = rope, .tolerance = 1e-6F},
    {0},
};
