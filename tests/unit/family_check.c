/* Checks one family of vector kernels against the plain one, at sizes that cross every block and
 * tile. It needs no library, so that tests/cross-neon can build it for another CPU.
 * CANDIDATE names the family; without it, every one that this CPU runs is checked. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/family.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/gemm.h"
#include "kernels/math/random.h"
#include "kernels/math/reduction.h"
#include "kernels/math/squares.h"
#include "kernels/math/thin_gemm.h"
#include "kernels/nn/attention.h"
#include "kernels/nn/conv.h"
#include "kernels/nn/norm.h"
#include "kernels/nn/optimizers.h"
#include "kernels/nn/softmax.h"

enum { ROOM = 1 << 16, INPUTS = 5, OUTPUTS = 5, SCRATCH = 1 << 18, ROWS = 5 };

extern const kernel_family plain_family;

static float in[INPUTS][ROOM];
static float out[OUTPUTS][ROOM];
static float scratch[SCRATCH];

static piece items(int64_t begin, int64_t end) {
    return (piece){.begin = begin, .end = end};
}

/* A piece whose scratch is full of NaN, and ends where the array does. */
static piece items_with_scratch(int64_t count, int64_t scratch_elements) {
    memset(scratch, 0xFF, sizeof scratch);
    return (piece){.end = count, .scratch = scratch + SCRATCH - scratch_elements};
}

/* An exercise fills some of `out` with one family's results at size n. */
typedef void exercise(const kernel_family *family, int64_t n);

static void activations(const kernel_family *family, int64_t n) {
    activation_arguments a = {.x = in[0], .out = out[0], .form = {.linear = 1.5, .cubic = 0.07}};
    family->activation(&a, items(0, n));
    a.grad = in[1];
    a.out = out[1];
    family->activation_backward(&a, items(0, n));
    a.factor = in[2];
    a.out = out[2];
    family->activation(&a, items(0, n));
    a.out = out[3];
    a.factor_grad = out[4];
    family->activation_backward(&a, items(0, n));
}

/* Sums the squares of floats over all exponents, and of runs that fill the sums of one band to the
 * brim. */
static void squares(const kernel_family *family, int64_t n) {
    static float x[ROOM];
    for (int way = 0; way < 3; way++) {
        for (int64_t i = 0; i < 50 * n; i++) {
            int spread[] = {(int)(i * 7 % 260) - 135, i % 9 == 0 ? -(int)(n % 23) : 0, -124};
            x[i] = ldexpf(way == 1 ? 2 - fabsf(in[0][i]) / 64 : in[0][i], spread[way]);
        }
        exact_sum sum = {0};
        family->squares(&(squares_arguments){.x = x, .sum = &sum}, items(1, 50 * n));
        exact_sum_carry(&sum);
        for (int i = 0; i < EXACT_DIGITS; i++) {
            out[way][2 * i] = (float)(sum.digits[i] >> EXACT_DIGIT_BITS / 2);
            out[way][2 * i + 1] = (uint16_t)sum.digits[i];
        }
    }
}

static void randomness(const kernel_family *family, int64_t n) {
    family->random_fill(
        &(random_arguments){.out = out[0], .key = 11, .normal = true, .center = 1, .spread = 2},
        items(3, 3 + 50 * n));
    family->random_fill(&(random_arguments){.out = out[1], .key = 12, .center = 1, .spread = 2},
                        items(0, n));
    family->dropout(&(dropout_arguments){.x = in[0],
                                         .out = out[2],
                                         .mask = {.key = 13, .threshold = 1U << 30, .scale = 1.25}},
                    items(1, n));
}

static void adamw(const kernel_family *family, int64_t n) {
    memcpy(out[0], in[0], (size_t)n * sizeof(float));
    for (int step = 1; step <= 3; step++)
        family->adamw(&(adamw_arguments){.weight = out[0],
                                         .exp_avg = out[1],
                                         .exp_avg_sq = out[2],
                                         .grad = in[step],
                                         .grad_scale = 0.5,
                                         .decay = 0.99,
                                         .beta1 = 0.9,
                                         .beta2 = 0.95,
                                         .step_size = 0.1,
                                         .root_correction = 2,
                                         .epsilon = 1e-8},
                      items(0, n));
}

static void sums(const kernel_family *family, int64_t n) {
    family->sum(&(sum_arguments){.x = in[0], .out = out[0], .length = 30 * n, .inner = 1},
                items(0, ROWS));
    family->sum(&(sum_arguments){.x = in[0], .out = out[1], .length = 70, .inner = 3 * n},
                items(1, 6 * n));
}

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

static void convolutions(const kernel_family *family, int64_t n) {
    enum { IMAGES = 3 };
    conv_arguments a = {.x = in[0],
                        .weight = in[1],
                        .out = out[0],
                        .in_channels = n % 5 + 1,
                        .out_channels = n % 11 + 1};
    for (int axis = 0; axis < 2; axis++) {
        conv_axis *along = &a.axes[axis];
        *along = (conv_axis){.size = (n >> axis) % 3 + 1, .dilation = (n >> 2) % 2 + 1};
        along->padding = n % 2 * (along->size - 1);
        along->out_size = axis == 0 ? n % 4 + 1 : n % 19 + 1;
        along->in_size = along->out_size + (along->size - 1) * along->dilation - along->padding;
    }
    int64_t taps = conv_taps(&a);
    a.out_channel_stride = taps;
    a.in_channel_stride = a.out_channels * taps;
    a.tap_stride = -1;
    a.weight = in[1] + taps - 1;
    family->conv(&a, items_with_scratch(IMAGES, conv_scratch_elements(&a, 1)));
    a.grad = in[2];
    a.out = out[1];
    family->conv_weight_grad(&a, items_with_scratch(IMAGES, conv_scratch_elements(&a, IMAGES)));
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

static float element_of(strided_matrix m, int64_t row, int64_t column) {
    return m.data[row * m.row_stride + column * m.column_stride];
}

static void reference_gemm(const void *arguments, piece part) {
    (void)part;
    const gemm_tile_arguments *a = arguments;
    for (int64_t row = 0; row < a->rows; row++) {
        for (int64_t column = 0; column < a->columns; column++) {
            double sum = a->bias ? a->bias[column] : 0;
            for (int64_t step = 0; step < a->term.rank; step++)
                sum += (double)((const float *)a->term.left)[row * a->term.rank + step] *
                       ((const float *)a->term.right)[step * a->term.right_stride + column];
            for (int64_t step = 0; step < a->depth; step++)
                sum += (double)element_of(a->left, row, step) * element_of(a->right, step, column);
            a->out[row * a->out_stride + column] = (float)sum;
        }
    }
}

/* Each side in turn is the long one, with the matrices stored in all four ways. */
static void gemms(const kernel_family *family, int64_t n) {
    int64_t sides[] = {n % 29 + 1, n % 67 + 1, n % 43 + 1};
    sides[n % 3] = 4 * n + 1;
    int64_t rows = sides[0];
    int64_t columns = sides[1];
    int64_t depth = sides[2];
    for (int way = 0; way < 4; way++) {
        gemm_tile_arguments a = {.left = {.data = in[0],
                                          .row_stride = way & 1 ? 1 : depth + 1,
                                          .column_stride = way & 1 ? rows + 2 : 1},
                                 .right = {.data = in[1],
                                           .row_stride = way & 2 ? 1 : columns + 3,
                                           .column_stride = way & 2 ? depth + 4 : 1},
                                 .bias = way == n % 4 ? NULL : in[2],
                                 .term = {.left = in[3],
                                          .right = in[4],
                                          .right_stride = columns + 6,
                                          .rank = (n + way) % 2 * (n % 9)},
                                 .out = out[way],
                                 .out_stride = columns + 5,
                                 .rows = rows,
                                 .columns = columns,
                                 .depth = depth};
        (family->gemm ? family->gemm : reference_gemm)(
            &a, items_with_scratch(1, gemm_scratch_elements(rows, columns)));
    }
}

/* A short depth, few rows and few columns, with a side that crosses the tiles. */
static void thin_gemms(const kernel_family *family, int64_t n) {
    int64_t rank = n % 19 + 1;
    int64_t width = 2 * n + 1;
    thin_gemm_arguments a = {.a = in[0],
                             .a_row_stride = rank,
                             .a_depth_stride = 1,
                             .b = in[1],
                             .bias = n % 2 ? in[2] : NULL,
                             .out = out[0],
                             .rows = n,
                             .columns = width,
                             .depth = rank};
    family->thin_gemm(&a, items(0, thin_tile_count(&a)));
    a = (thin_gemm_arguments){.a = in[0],
                              .a_row_stride = 1,
                              .a_depth_stride = rank,
                              .b = in[1],
                              .out = out[1],
                              .rows = rank,
                              .columns = width,
                              .depth = n};
    family->thin_gemm(&a, items(0, thin_tile_count(&a)));
    row_dots_arguments dots = {
        .a = in[0], .b = in[1], .out = out[2], .columns = rank, .depth = width, .scale = 0.5};
    family->row_dots(&dots, items(0, n));
}

static bool agrees(const kernel_family *family, exercise *run, int64_t n) {
    /* AdamW and the norm must agree exactly, as replicas on mixed CPUs must stay equal. */
    float tolerance = run == adamw || run == squares ? 0 : 1e-5F;
    static float expected[OUTPUTS][ROOM];
    memset(out, 0, sizeof out);
    run(&plain_family, n);
    memcpy(expected, out, sizeof out);
    memset(out, 0, sizeof out);
    run(family, n);
    for (int k = 0; k < OUTPUTS; k++) {
        float largest = 1;
        for (int i = 0; i < ROOM; i++)
            largest = fabsf(expected[k][i]) > largest ? fabsf(expected[k][i]) : largest;
        for (int i = 0; i < ROOM; i++)
            if (!(fabsf(out[k][i] - expected[k][i]) <= tolerance * largest))
                return false;
    }
    return true;
}

/* An element's bits must not depend on whether it falls in a loop's body or its tail. */
static bool tails_match_bodies(const kernel_family *family) {
    enum { COUNT = 64 };
    static float whole[OUTPUTS][COUNT];
    exercise *const elementwise[] = {activations, adamw};
    for (size_t e = 0; e < COUNT_OF(elementwise); e++) {
        for (int64_t n = COUNT; n > 0; n--) {
            memset(out, 0, sizeof out);
            elementwise[e](family, n);
            for (int k = 0; k < OUTPUTS; k++) {
                if (n == COUNT)
                    memcpy(whole[k], out[k], sizeof whole[k]);
                if (memcmp((char *)whole[k], (char *)out[k], (size_t)n * sizeof(float)) != 0)
                    return false;
            }
        }
    }
    return true;
}

static int count_failures(const kernel_family *family) {
    static const struct {
        const char *name;
        exercise *run;
    } EXERCISES[] = {{"activations", activations},
                     {"randomness", randomness},
                     {"adamw", adamw},
                     {"squares", squares},
                     {"sums", sums},
                     {"norms", norms},
                     {"convolutions", convolutions},
                     {"batch norms", batch_norms},
                     {"cross-entropy", cross_entropy},
                     {"softmax", softmax},
                     {"attention", attention},
                     {"GEMMs", gemms},
                     {"thin GEMMs", thin_gemms}};
    static const int64_t SIZES[] = {1, 2, 7, 8, 15, 16, 17, 24, 25, 35, 50, 96, 97, 98, 99, 150};
    int failures = !tails_match_bodies(family);
    if (failures)
        printf("%s: a tail differs from the body\n", family->name);
    for (size_t e = 0; e < COUNT_OF(EXERCISES); e++) {
        for (size_t s = 0; s < COUNT_OF(SIZES); s++) {
            if (agrees(family, EXERCISES[e].run, SIZES[s]))
                continue;
            printf("%s: %s differs at size %d\n", family->name, EXERCISES[e].name, (int)SIZES[s]);
            failures++;
        }
    }
    printf("%s: %d of %zu comparisons failed\n", family->name, failures,
           COUNT_OF(EXERCISES) * COUNT_OF(SIZES) + 1);
    return failures;
}

int main(void) {
    unsigned short seed[3] = {4, 5, 6};
    for (int k = 0; k < INPUTS; k++)
        for (int i = 0; i < ROOM; i++)
            in[k][i] = (float)(6 * erand48(seed) - 3);
#ifdef CANDIDATE
    extern const kernel_family CANDIDATE;
    int failures = count_failures(&CANDIDATE);
#else
    int failures = 0;
    for (size_t i = 0; kernels_available(i + 1); i++)
        failures += count_failures(kernels_available(i));
#endif
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
