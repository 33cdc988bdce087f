/* The float32 GEMM as a whole: its accuracy against OpenBLAS in float64, what its bits do not
 * depend on, and its cut among threads. The family check has its kernels. */
#include "kernels/math/gemm.h"
#include "ops/lora_linear.h"
#include "runtime/context.h"
#include "support/support.h"

static hp_tensor normal(int64_t rows, int64_t columns) {
    return hp_random_normal(c, HP_FLOAT32, HP_INTS(rows, columns));
}

/* A matrix that is stored by rows or by columns. */
static hp_tensor stored(int64_t rows, int64_t columns, bool is_by_columns) {
    return is_by_columns ? hp_transpose(c, normal(columns, rows), 0, 1) : normal(rows, columns);
}

static hp_tensor in_float64(hp_tensor a, hp_tensor b) {
    return hp_matmul(c, hp_cast(c, a, HP_FLOAT64), hp_cast(c, b, HP_FLOAT64));
}

static double error_of(hp_tensor a, hp_tensor b) {
    return relative_error(hp_cast(c, hp_matmul(c, a, b), HP_FLOAT64), in_float64(a, b), 0);
}

#define EXPECT_SAME(a, b) ck_assert_double_eq(relative_error(a, b, 0), 0)

TEST(products_of_every_shape_and_layout_are_those_of_openblas_on_any_threads) {
    static const int64_t SHAPES[][3] = {{1, 1, 900},   {1, 700, 300}, {700, 1, 300}, {90, 70, 1},
                                        {601, 9, 400}, {8, 601, 400}, {77, 201, 650}};
    for (size_t i = 0; i < 4 * COUNT_OF(SHAPES); i++) {
        const int64_t *sides = SHAPES[i / 4];
        hp_tensor a = stored(sides[0], sides[2], i & 1);
        hp_tensor b = stored(sides[2], sides[1], i & 2);
        pool_resize(c, 1);
        hp_tensor alone = hp_matmul(c, a, b);
        ck_assert_double_lt(relative_error(hp_cast(c, alone, HP_FLOAT64), in_float64(a, b), 30),
                            2e-6);
        pool_resize(c, 2 + (int64_t)i % 11);
        EXPECT_SAME(hp_matmul(c, a, b), alone);
    }
}

TEST(a_row_or_a_column_alone_has_the_bits_that_it_has_in_a_large_product) {
    hp_tensor a = normal(20, 700);
    for (int is_by_columns = 0; is_by_columns < 2; is_by_columns++) {
        hp_tensor b = stored(700, 60, is_by_columns);
        hp_tensor whole = hp_matmul(c, a, b);
        EXPECT_SAME(hp_matmul(c, hp_slice(c, a, 0, 13, 14, 1), b),
                    hp_slice(c, whole, 0, 13, 14, 1));
        EXPECT_SAME(hp_matmul(c, a, hp_slice(c, b, 1, 51, 52, 1)),
                    hp_slice(c, whole, 1, 51, 52, 1));
        /* Elements that are not adjacent along either side. */
        hp_tensor spaced_a = hp_slice(c, a, 1, 0, 700, 2);
        hp_tensor spaced_b = hp_slice(c, b, 0, 0, 700, 2);
        EXPECT_SAME(
            hp_matmul(c, hp_slice(c, spaced_a, 0, 0, 1, 1), hp_slice(c, spaced_b, 1, 0, 1, 1)),
            hp_slice(c, hp_slice(c, hp_matmul(c, spaced_a, spaced_b), 0, 0, 1, 1), 1, 0, 1, 1));
    }
}

TEST(each_matrix_of_a_batch_has_the_bits_that_it_has_alone) {
    hp_tensor a = hp_random_normal(c, HP_FLOAT32, HP_INTS(3, 50, 300));
    hp_tensor b = hp_random_normal(c, HP_FLOAT32, HP_INTS(3, 300, 40));
    pool_resize(c, 4);
    hp_tensor together = hp_matmul(c, a, b);
    pool_resize(c, 1);
    for (int64_t i = 0; i < 3; i++)
        EXPECT_SAME(hp_matmul(c, hp_slice(c, a, 0, i, i + 1, 1), hp_slice(c, b, 0, i, i + 1, 1)),
                    hp_slice(c, together, 0, i, i + 1, 1));
}

/* One chain over this depth would be off by about 1e-5. */
TEST(a_sum_over_a_large_vocabulary_stays_accurate) {
    enum { CLASSES = 262144 };
    hp_tensor a = hp_random_uniform(c, HP_FLOAT32, HP_INTS(2, CLASSES));
    hp_tensor b = hp_random_uniform(c, HP_FLOAT32, HP_INTS(CLASSES, 2));
    ck_assert_double_lt(error_of(a, b), 2e-6);
}

TEST(a_16_bit_product_is_the_float32_one_rounded_once) {
    static const hp_dtype DTYPES[] = {HP_BFLOAT16, HP_FLOAT16};
    for (int i = 0; i < 8; i++) {
        hp_dtype dtype = DTYPES[i / 4];
        hp_tensor a = hp_cast(c, normal(i & 1 ? 1 : 30, 300), dtype);
        hp_tensor b = hp_cast(c, normal(300, 300), dtype);
        b = i & 2 ? hp_transpose(c, b, 0, 1) : b;
        hp_tensor wide = hp_matmul(c, hp_cast(c, a, HP_FLOAT32), hp_cast(c, b, HP_FLOAT32));
        EXPECT_SAME(hp_matmul(c, a, b), hp_cast(c, wide, dtype));
    }
}

TEST(a_layer_with_its_adapter_has_the_bits_of_the_separate_products) {
    hp_tensor x = normal(30, 300);
    hp_tensor weight = normal(210, 300);
    hp_tensor bias = hp_random_normal(c, HP_FLOAT32, HP_INTS(210));
    hp_tensor down = normal(GEMM_LARGEST_RANK, 300);
    hp_tensor up = normal(210, GEMM_LARGEST_RANK);
    hp_tensor low = hp_mul(c, hp_linear(c, x, down, NULL), hp_number(c, 0.3));
    EXPECT_SAME(lora_linear(c, x, weight, bias, down, up, (lora_linear_attributes){.scale = 0.3}),
                hp_add(c, hp_linear(c, x, weight, bias), hp_linear(c, low, up, NULL)));
}

static int64_t count_pieces(int64_t rows, int64_t columns, int64_t depth, int threads) {
    return gemm_count_pieces(&(gemm_arguments){.rows = rows, .columns = columns, .depth = depth},
                             threads);
}

/* A layer's forward and its two gradients, with SmolLM2's sizes and those of its adapters. */
TEST(every_product_of_a_step_has_a_piece_for_each_of_64_threads_and_no_more_for_two) {
    static const int64_t LAYERS[][2] = {{576, 576},   {576, 192}, {576, 1536}, {1536, 576},
                                        {576, 49152}, {576, 8},   {1536, 8},   {8, 192}};
    for (size_t i = 0; i < COUNT_OF(LAYERS); i++) {
        int64_t in = LAYERS[i][0];
        int64_t out = LAYERS[i][1];
        for (int64_t tokens = 256; tokens <= 2048; tokens += 149) {
            for (int threads = 2; threads <= 64; threads += 62) {
                ck_assert_int_eq(count_pieces(tokens, out, in, threads), threads);
                ck_assert_int_eq(count_pieces(tokens, in, out, threads), threads);
                ck_assert_int_eq(count_pieces(out, in, tokens, threads), threads);
            }
        }
    }
}

TEST(small_products_and_those_of_a_large_batch_are_not_cut) {
    ck_assert_int_eq(count_pieces(16, 16, 16, 64), 1);
    gemm_arguments batch = {.a.batch_strides = (const int64_t[]){0},
                            .rows = 64,
                            .columns = 64,
                            .depth = 64,
                            .batch_rank = 1,
                            .batch_sizes = (const int64_t[]){257}};
    ck_assert_int_eq(gemm_count_pieces(&batch, 64), 257);
}
