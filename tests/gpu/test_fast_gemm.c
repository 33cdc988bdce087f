/* Products under HP_MATH_FAST, on CUDA, against sums in double of operands rounded to bfloat16. */
#include <stdlib.h>

#include "common/half.h"
#include "device/launch.h"
#include "kernels/math/gemm.h"
#include "support/blocks.h"
#include "support/gpu.h"
#include "support/support.h"

typedef struct operand_case {
    gemm_format format;
    bool is_transposed;
    int gap;    /* between its lines */
    int offset; /* of its first element, from an aligned address */
    bool is_broadcast;
} operand_case;

typedef struct product_case {
    int rows;
    int columns;
    int depth;
    int64_t batches[2]; /* zeros for none */
    operand_case a;
    operand_case b;
    bool has_bias;
    bool accumulates;
    int out_gap;
} product_case;

#define BF16 .format = GEMM_BFLOAT16

static const product_case CASES[] = {
    {.rows = 16, .columns = 24, .depth = 40, .a = {BF16}, .b = {BF16}},
    {.rows = 24, .columns = 17, .depth = 300, .a = {BF16, .is_transposed = true}, .b = {BF16}},
    {.rows = 19,
     .columns = 21,
     .depth = 33,
     .a = {BF16},
     .b.is_transposed = true,
     .has_bias = true},
    {.rows = 16, .columns = 16, .depth = 1, .a = {BF16, .offset = 1}, .b = {BF16, .gap = 8}},
    {.rows = 17,
     .columns = 18,
     .depth = 16,
     .b = {BF16, .gap = 3},
     .accumulates = true,
     .out_gap = 5},
    {.rows = 16, .columns = 300, .depth = 9, .b.format = GEMM_FLOAT16},
    {.rows = 17, .columns = 16, .depth = 8, .batches = {2, 3}, .a = {BF16}, .has_bias = true},
    {.rows = 16, .columns = 19, .depth = 7, .batches = {1, 3}, .a = {BF16}, .b.is_broadcast = true},
};

static void use_fast_math(void) {
    hp_ctx_destroy(c);
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), .math = HP_MATH_FAST}, &c);
}

/* Multiples of 2^-10 below 1, which float16 holds, and bfloat16 mostly does not. */
static float *draw_values(int64_t count) {
    float *values = calloc((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(draw_below(2047) - 1023) / 1024;
    return values;
}

static float round_to_bfloat16(float x) {
    return bfloat16_to_float(bfloat16_from_float(x));
}

typedef struct test_operand {
    gemm_operand on_device;
    int64_t batch_strides[2];
    float *values; /* with the same strides */
} test_operand;

static void make_operand(test_operand *out, const product_case *p, operand_case m, int rows,
                         int columns) {
    int64_t stride = (m.is_transposed ? rows : columns) + m.gap;
    int64_t size = (m.is_transposed ? columns : rows) * stride;
    int64_t count = max_i64(p->batches[0] * p->batches[1], 1) * size;
    out->values = draw_values(count);
    out->batch_strides[1] = m.is_broadcast ? 0 : size;
    out->batch_strides[0] = p->batches[1] * out->batch_strides[1];

    uint16_t *halves = calloc((size_t)(m.offset + count), sizeof *halves);
    for (int64_t i = 0; i < count; i++)
        halves[m.offset + i] = m.format == GEMM_FLOAT16 ? float16_from_float(out->values[i])
                                                        : bfloat16_from_float(out->values[i]);
    void *data =
        m.format == GEMM_NATIVE
            ? test_upload(out->values, (size_t)count * sizeof(float))
            : (uint16_t *)test_upload(halves, (size_t)(m.offset + count) * sizeof *halves) +
                  m.offset;
    free(halves);
    out->on_device = (gemm_operand){.data = data,
                                    .format = m.format,
                                    .row_stride = m.is_transposed ? 1 : stride,
                                    .column_stride = m.is_transposed ? stride : 1,
                                    .batch_strides = out->batch_strides};
}

static double element(const test_operand *m, int64_t batch, int64_t row, int64_t column) {
    return round_to_bfloat16(m->values[batch * m->batch_strides[1] + row * m->on_device.row_stride +
                                       column * m->on_device.column_stride]);
}

static void check_product(const product_case *p) {
    test_operand a;
    test_operand b;
    make_operand(&a, p, p->a, p->rows, p->depth);
    make_operand(&b, p, p->b, p->depth, p->columns);
    int64_t stride = p->columns + p->out_gap;
    int64_t count = max_i64(p->batches[0] * p->batches[1], 1) * p->rows * stride;
    float *bias = draw_values(p->columns);
    float *before = draw_values(count);
    float *after = draw_values(count);
    void *out = test_upload(before, (size_t)count * sizeof *before);
    kernel_gemm(c, &(gemm_arguments){
                       .dtype = HP_FLOAT32,
                       .a = a.on_device,
                       .b = b.on_device,
                       .bias = p->has_bias ? test_upload(bias, p->columns * sizeof *bias) : NULL,
                       .out = out,
                       .out_gap = p->out_gap,
                       .accumulates = p->accumulates,
                       .rows = p->rows,
                       .columns = p->columns,
                       .depth = p->depth,
                       .batch_rank = p->batches[0] ? 2 : 0,
                       .batch_sizes = p->batches});
    test_download(after, out, (size_t)count * sizeof *after);

    for (int64_t i = 0; i < count; i++) {
        int64_t batch = i / stride / p->rows;
        int64_t column = i % stride;
        bool is_gap = column >= p->columns;
        double expected = is_gap || p->accumulates ? before[i] : p->has_bias ? bias[column] : 0;
        for (int step = 0; !is_gap && step < p->depth; step++)
            expected +=
                element(&a, batch, i / stride % p->rows, step) * element(&b, batch, step, column);
        /* An operand that was not rounded would be off by a hundred times this. */
        ck_assert_msg(fabs(after[i] - expected) <= 1e-6 * (p->depth + 1),
                      "case %td has %g at %jd, and not %g", p - CASES, after[i], (intmax_t)i,
                      expected);
    }
    free(a.values);
    free(b.values);
    free(bias);
    free(before);
    free(after);
}

TEST(products_of_every_layout_are_those_of_the_rounded_operands) {
    use_fast_math();
    gpu_make_current(c, test_gpu());
    c->devices->is_mixed_precision = true;
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        check_product(&CASES[i]);
}

enum { SIDE = 16 };

/* The loss of a head on inputs of 1. Its weights are 1 too, but the target's have 2^-10 more, which
 * bfloat16 drops. The head's kernel gets its input in float32 in any case. */
static double loss_of_head(hp_dtype input_dtype) {
    const int64_t sizes[] = {SIDE, SIDE};
    float weights[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        weights[i] = i < SIDE ? 1 + 0x1p-10F : 1;
    const char *name = test_device_name();
    hp_tensor x = hp_to(c, hp_full(c, 1, input_dtype, sizes, 2), name);
    hp_tensor weight = hp_to(c, hp_tensor_from(c, weights, HP_FLOAT32, sizes, 2), name);
    hp_tensor targets = hp_to(c, hp_full(c, 0, HP_INT64, sizes, 1), name);
    c->mode.autocast_enabled = input_dtype == HP_BFLOAT16;
    double loss = hp_tensor_item(c, hp_linear_cross_entropy(c, x, weight, targets, NULL));
    EXPECT_OK();
    return loss;
}

TEST(only_fast_math_rounds_and_only_in_mixed_precision) {
    double exact = log(1 + (SIDE - 1) * exp(-SIDE * 0x1p-10));
    ck_assert_double_eq_tol(loss_of_head(HP_BFLOAT16), exact, 1e-4);
    use_fast_math();
    ck_assert_double_eq_tol(loss_of_head(HP_FLOAT32), exact, 1e-4);
    ck_assert_double_eq_tol(loss_of_head(HP_BFLOAT16), log(SIDE), 1e-4);
}

static hp_tensor gradient_of_head(void) {
    const int64_t sizes[] = {SIDE, SIDE};
    const char *name = test_device_name();
    float values[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        values[i] = (float)(i * i % 101 - 50) / 77;
    hp_tensor weight = hp_to(c, hp_tensor_from(c, values, HP_FLOAT32, sizes, 2), name);
    hp_tensor x = hp_cast(c, weight, HP_BFLOAT16);
    hp_tensor targets = hp_to(c, hp_full(c, 0, HP_INT64, sizes, 1), name);
    hp_tensor_set_requires_grad(c, weight, true);
    c->mode.autocast_enabled = true;
    hp_backward(c, hp_linear_cross_entropy(c, x, weight, targets, NULL));
    return hp_to(c, hp_tensor_grad(c, weight), "cpu");
}

/* A 32nd of that limit holds half the logits. The others would be too few rows for fast math. */
TEST(the_gpus_memory_limit_changes_no_bit_of_the_head) {
    use_fast_math();
    hp_tensor expected = gradient_of_head();
    test_gpu()->memory.limit_bytes = 32 * sizeof(float[SIDE / 2][SIDE]);
    EXPECT_SAME(gradient_of_head(), expected);
}
