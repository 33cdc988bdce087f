/* Holds one family of vector kernels against the plain one, at sizes that cross every block and
 * tile. It needs no library, so that tests/cross-neon can build it for another CPU.
 * CANDIDATE names the family; without it, every one that this CPU runs is checked. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/family.h"

enum { ROOM = 1 << 16, INPUTS = 5, OUTPUTS = 5, SCRATCH = 1 << 18, ROWS = 5 };

extern const kernel_family plain_family;

static float in[INPUTS][ROOM];
static float out[OUTPUTS][ROOM];
static float scratch[SCRATCH];

/* Each fills some of `out` with one family's results at size n. */
typedef void exercise(const kernel_family *family, int64_t n);

static void activations(const kernel_family *family, int64_t n) {
    family->gated(&(gated_arguments){in[0], NULL, out[0], {1.5, 0.07}}, (piece){0, n});
    family->gated_backward(&(gated_arguments){in[0], in[1], out[1], {1.5, 0.07}}, (piece){0, n});
}

/* Of floats over all exponents, and of runs that fill the sums of one band to the brim. */
static void squares(const kernel_family *family, int64_t n) {
    static float x[ROOM];
    for (int way = 0; way < 3; way++) {
        for (int64_t i = 0; i < 50 * n; i++) {
            int spread[] = {(int)(i * 7 % 260) - 135, i % 9 == 0 ? -(int)(n % 23) : 0, -124};
            x[i] = ldexpf(way == 1 ? 2 - fabsf(in[0][i]) / 64 : in[0][i], spread[way]);
        }
        exact_sum sum = {0};
        family->squares(&(squares_arguments){x, &sum}, (piece){1, 50 * n});
        exact_sum_carry(&sum);
        for (int i = 0; i < EXACT_DIGITS; i++) {
            out[way][2 * i] = (float)(sum.digits[i] >> EXACT_DIGIT_BITS / 2);
            out[way][2 * i + 1] = (uint16_t)sum.digits[i];
        }
    }
}

static void randomness(const kernel_family *family, int64_t n) {
    family->random_fill(&(random_arguments){out[0], 11, true, 1, 2}, (piece){3, 3 + 50 * n});
    family->random_fill(&(random_arguments){out[1], 12, false, 1, 2}, (piece){0, n});
    family->dropout(&(dropout_arguments){in[0], out[2], {13, 1U << 30, 1.25}}, (piece){1, n});
}

static void adamw(const kernel_family *family, int64_t n) {
    memcpy(out[0], in[0], (size_t)n * sizeof(float));
    for (int step = 1; step <= 3; step++)
        family->adamw(&(adamw_arguments){out[0], out[1], out[2], in[step], 0.5, 0.99, 0.9, 0.95,
                                         0.1, 2, 1e-8},
                      (piece){0, n});
}

static void sums(const kernel_family *family, int64_t n) {
    family->sum(&(sum_arguments){in[0], out[0], 30 * n, 1}, (piece){0, ROWS});
    family->sum(&(sum_arguments){in[0], out[1], 70, 3 * n}, (piece){1, 6 * n});
}

static void norms(const kernel_family *family, int64_t n) {
    norm_arguments a = {in[0], in[1], in[2], out[0], out[1], in[3], out[2], out[3], n, 0.01, n % 2};
    family->norm(&a, (piece){0, ROWS});
    a.out = out[4];
    family->norm_backward(&a, (piece){0, ROWS});
}

static void channel_norms(const kernel_family *family, int64_t n) {
    channel_norm_arguments a = {in[0],  n % 2 ? in[1] : NULL,
                                in[2],  out[0],
                                out[1], out[1] + ROWS,
                                in[3],  out[2],
                                out[3], 3,
                                ROWS,   n,
                                0.01};
    family->channel_norm(&a, (piece){0, ROWS});
    a.out = out[4];
    family->channel_norm_backward(&a, (piece){0, ROWS});
}

static void convolutions(const kernel_family *family, int64_t n) {
    enum { IMAGES = 3 };
    conv_arguments a = {in[0], in[1], out[0], n % 5 + 1, n % 11 + 1};
    for (int axis = 0; axis < 2; axis++) {
        conv_axis *along = &a.axes[axis];
        *along = (conv_axis){.size = (n >> axis) % 3 + 1, .dilation = (n >> 2) % 2 + 1};
        along->before = n % 2 * (along->size - 1);
        along->places = axis == 0 ? n % 4 + 1 : n % 19 + 1;
        along->image = along->places + (along->size - 1) * along->dilation - along->before;
    }
    int64_t taps = conv_taps(&a);
    a.output_stride = taps;
    a.input_stride = a.outputs * taps;
    a.tap_stride = -1;
    a.weight = in[1] + taps - 1;
    memset(scratch, 0xFF, sizeof scratch);
    family->conv(&a, (piece){0, IMAGES, scratch + SCRATCH - conv_scratch_elements(&a, 1)});
    a.grad = in[2];
    a.out = out[1];
    memset(scratch, 0xFF, sizeof scratch);
    family->conv_weight_grad(
        &a, (piece){0, IMAGES, scratch + SCRATCH - conv_scratch_elements(&a, IMAGES)});
}

static void cross_entropy(const kernel_family *family, int64_t n) {
    cross_entropy_arguments a = {
        in[0], (const int64_t[ROWS]){0, n - 1, -1, n / 2, 0}, out[0], out[1], in[1], n, -1};
    family->cross_entropy(&a, (piece){0, ROWS});
    a.out = out[2];
    family->cross_entropy_backward(&a, (piece){0, ROWS});
}

static void softmax(const kernel_family *family, int64_t n) {
    family->softmax(&(softmax_arguments){in[0], out[0], n, false}, (piece){0, ROWS});
    family->softmax(&(softmax_arguments){in[0], out[1], n, true}, (piece){0, ROWS});
}

static heads heads_in(float *data, int64_t rows, int64_t width) {
    return (heads){data, 0, rows * width, width};
}

static void attention(const kernel_family *family, int64_t n) {
    int64_t keys = n % 3 == 0 ? n : n / 2 + 7;
    int64_t width = n % 37 + 1;
    int64_t value_width = n % 41 + 1;
    attention_arguments a = {
        heads_in(in[0], n, width),
        heads_in(in[1], keys, width),
        heads_in(in[2], keys, value_width),
        heads_in(out[0], n, value_width),
        {n % 5 == 0 ? in[3] : NULL, 0, 0, keys},
        out[1],
        heads_in(in[4], n, value_width),
        heads_in(out[2], n, width),
        heads_in(out[3], keys, width),
        heads_in(out[4], keys, value_width),
        4,
        2,
        n,
        keys,
        width,
        value_width,
        0.1,
        n % 2,
        {5, n % 4 < 2 ? 0 : 1U << 30, 1.25},
    };
    int64_t needed = attention_scratch_elements(&a);
    memset(scratch, 0xFF, sizeof scratch);
    family->attention(&a, (piece){0, 2, scratch + SCRATCH - needed});
    memset(scratch, 0xFF, sizeof scratch);
    family->attention_backward(&a, (piece){0, 2, scratch + SCRATCH - needed});
}

static float element_of(strided_matrix m, int64_t row, int64_t column) {
    return m.data[row * m.row_stride + column * m.column_stride];
}

static void multiply_plainly(const void *arguments, piece part) {
    (void)part;
    const multiply_arguments *a = arguments;
    for (int64_t row = 0; row < a->rows; row++) {
        for (int64_t column = 0; column < a->columns; column++) {
            double sum = a->bias ? a->bias[column] : 0;
            for (int64_t step = 0; step < a->depth; step++)
                sum += (double)element_of(a->left, row, step) * element_of(a->right, step, column);
            a->out[row * a->out_stride + column] = (float)sum;
        }
    }
}

/* Each side in turn is the long one, with the matrices stored in all four ways. */
static void products(const kernel_family *family, int64_t n) {
    int64_t sides[] = {n % 29 + 1, n % 67 + 1, n % 43 + 1};
    sides[n % 3] = 4 * n + 1;
    int64_t rows = sides[0];
    int64_t columns = sides[1];
    int64_t depth = sides[2];
    for (int way = 0; way < 4; way++) {
        multiply_arguments a = {{in[0], way & 1 ? 1 : depth + 1, way & 1 ? rows + 2 : 1},
                                {in[1], way & 2 ? 1 : columns + 3, way & 2 ? depth + 4 : 1},
                                way == n % 4 ? NULL : in[2],
                                out[way],
                                columns + 5,
                                rows,
                                columns,
                                depth};
        memset(scratch, 0xFF, sizeof scratch);
        (family->multiply ? family->multiply : multiply_plainly)(
            &a, (piece){0, 1, scratch + SCRATCH - multiply_scratch_elements(rows, columns)});
    }
}

static bool agrees(const kernel_family *family, exercise *run, int64_t n) {
    /* Replicas on mixed CPUs must stay equal. */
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
                     {"channel norms", channel_norms},
                     {"cross-entropy", cross_entropy},
                     {"softmax", softmax},
                     {"attention", attention},
                     {"products", products}};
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
