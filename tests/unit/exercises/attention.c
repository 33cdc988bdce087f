/* Exercises of attention, the norms and the softmaxes. */
#include <math.h>
#include <string.h>

#include "exercises/exercise.h"
#include "kernels/nn/attention.h"
#include "kernels/nn/norm.h"
#include "kernels/nn/softmax.h"

static void norms(const kernel_family *family, int64_t n) {
    norm_arguments a = {.x = in[0],
                        .weight = in[1],
                        .bias = in[2],
                        .out = out[0],
                        .moments = out[1],
                        .grad = in[3],
                        .weight_partials = out[2],
                        .bias_partials = out[3],
                        .width = n,
                        .epsilon = 0.01,
                        .centered = n % 2};
    family->norm(&a, items(0, ROWS));
    a.out = out[4];
    family->norm_backward(&a, items(0, ROWS));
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

static void cross_entropy(const kernel_family *family, int64_t n) {
    cross_entropy_arguments a = {.logits = in[0],
                                 .targets = (const int64_t[ROWS]){0, n - 1, -1, n / 2, 0},
                                 .out = out[0],
                                 .stats = out[1],
                                 .grad = in[1],
                                 .classes = n,
                                 .ignore_index = -1};
    family->cross_entropy(&a, items(0, ROWS));
    a.out = out[2];
    family->cross_entropy_backward(&a, items(0, ROWS));
}

static void softmax(const kernel_family *family, int64_t n) {
    family->softmax(&(softmax_arguments){.x = in[0], .out = out[0], .width = n}, items(0, ROWS));
    family->softmax(&(softmax_arguments){.x = in[0], .out = out[1], .width = n, .takes_log = true},
                    items(0, ROWS));
}

static head_array heads_in(float *data, int64_t rows, int64_t width) {
    return (head_array){.data = data, .head_stride = rows * width, .row_stride = width};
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
        .causal = n % 2,
        .query_offset = n % 7 < 3 ? 0 : n % 23,
        .all_head_count = 4,
        .all_query_count = n,
        .all_key_count = keys,
        .dropout = {.key = 5, .threshold = n % 4 < 2 ? 0 : 1U << 30, .scale = 1.25},
    };
    int64_t needed = attention_scratch_elements(&a);
    family->attention(&a, items_with_scratch(2, needed));
    family->attention_backward(&a, items_with_scratch(2, needed));
}

const exercise ATTENTION_EXERCISES[] = {
    {.name = "norms", .run = norms, .tolerance = 1e-5F, .may_differ = true},
    {.name = "batch norms", .run = batch_norms, .tolerance = 1e-5F, .may_differ = true},
    {.name = "cross-entropy", .run = cross_entropy, .tolerance = 1e-5F, .may_differ = true},
    {.name = "softmax", .run = softmax, .tolerance = 1e-5F, .may_differ = true},
    {.name = "attention", .run = attention, .tolerance = 1e-5F, .may_differ = true},
    {0},
};
