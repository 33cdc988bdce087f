/* Numerics of the kernels: the random generator, the exact norm, casts and tiled GEMM. */
#include <fenv.h>
#include <stdlib.h>

#include "common/half.h"
#include "kernels/math/squares.h"
#include "runtime/context.h"
#include "support/support.h"

TEST(threefry_gives_the_published_answers) {
    ck_assert_uint_eq(random_bits(0, 0), 0x99BA4EFE6B200159);
    ck_assert_uint_eq(random_bits(UINT64_MAX, UINT64_MAX), 0xBB002BE71CB996FC);
    ck_assert_uint_eq(random_bits(0x0370734413198A2E, 0x85A308D3243F6A88), 0x483DF7A0C4923A9C);
}

static double mean_of(hp_tensor x) {
    return hp_tensor_item(c, hp_sum(c, x, NULL, 0, false)) / (double)hp_tensor_count(c, x);
}

TEST(random_numbers_have_their_distributions_moments) {
    hp_tensor z = hp_random_normal(c, HP_FLOAT32, HP_INTS(1000000));
    hp_tensor squared = hp_mul(c, z, z);
    ck_assert_double_eq_tol(mean_of(z), 0, 0.004);
    ck_assert_double_eq_tol(mean_of(squared), 1, 0.006);
    ck_assert_double_eq_tol(mean_of(hp_mul(c, squared, squared)), 3, 0.04);
    hp_tensor u = hp_random_uniform(c, HP_FLOAT32, HP_INTS(1000000));
    ck_assert_double_eq_tol(mean_of(u), 0.5, 0.0012);
    ck_assert_double_eq_tol(mean_of(hp_mul(c, u, u)), 1.0 / 3, 0.0012);
    ck_assert_double_eq_tol(mean_of(hp_mul(c, u, z)), 0, 0.003);
}

TEST(dropout_drops_its_share_and_keeps_the_mean) {
    hp_tensor ones = hp_full(c, 1, HP_FLOAT32, HP_INTS(1000000));
    hp_tensor dropped = hp_dropout(c, ones, 0.25);
    ck_assert_double_eq_tol(mean_of(dropped), 1, 0.003);
    ck_assert_double_eq_tol(mean_of(hp_cast(c, dropped, HP_BOOL)), 0.75, 0.002);
    ck_assert_double_eq(mean_of(hp_dropout(c, ones, 1)), 0);
    ck_assert_double_gt(relative_error(hp_dropout(c, ones, 0.25), dropped, 0), 0);
}

static double total_in_parts(const float *values, int64_t count, int64_t part) {
    exact_sum sum = {0};
    task_list tasks = {0};
    for (int64_t end = count; end > 0; end -= part)
        squares_add_to_list(c, &tasks, &sum, values + max_i64(end - part, 0), HP_FLOAT32,
                            min_i64(part, end));
    task_list_run(c, &tasks);
    return squares_total(&sum);
}

TEST(the_sum_of_squares_is_the_same_however_it_is_divided) {
    enum { COUNT = 300000 };
    static float values[COUNT];
    long double expected = 0;
    for (int i = 0; i < COUNT; i++) {
        values[i] = ldexpf((float)(draw_below(1 << 24) - (1 << 23)), (int)draw_below(40) - 60);
        expected += (long double)values[i] * values[i];
    }
    double whole = total_in_parts(values, COUNT, COUNT);
    ck_assert_double_eq_tol(whole / (double)expected, 1, 1e-15);
    ck_assert(total_in_parts(values, COUNT, 1001) == whole);
    ck_assert(total_in_parts((float[]){3, -4, 12, 0}, 4, 3) == 169);
    ck_assert(isnan(total_in_parts((float[]){1, INFINITY}, 2, 2)));
}

TEST(silu_is_the_identity_up_to_infinity) {
    hp_tensor x = vector_of(NUMBERS(1e30, INFINITY));
    ck_assert_double_eq(relative_error(hp_silu(c, x), x, 0), 0);
}

TEST(sixteen_bit_floats_round_to_even) {
    ck_assert_uint_eq(bfloat16_from_float(float_from_bits(0x3F808000)), 0x3F80);
    ck_assert_uint_eq(bfloat16_from_float(float_from_bits(0x3F818000)), 0x3F82);
    ck_assert_uint_eq(float16_from_float(2049), 0x6800);
    ck_assert_uint_eq(float16_from_float(2051), 0x6802);
    ck_assert_uint_eq(float16_from_float(65519), 0x7BFF);
    ck_assert_uint_eq(float16_from_float(65520), 0x7C00);
    ck_assert_uint_eq(float16_from_float(-0x1.8p-24F), 0x8002);
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        float wide = float16_to_float((uint16_t)bits);
        if (!isnan(wide) && float16_from_float(wide) != bits)
            ck_abort_msg("%x does not survive", bits);
    }
}

TEST(a_matmul_of_many_tiles_has_every_element_right) {
    enum { ROWS = 1030, COLUMNS = 2050 };
    hp_tensor rows = hp_cast(c, hp_reshape(c, hp_arange(c, 0, ROWS), HP_INTS(ROWS, 1)), HP_FLOAT32);
    hp_tensor columns =
        hp_cast(c, hp_reshape(c, hp_arange(c, 0, COLUMNS), HP_INTS(COLUMNS, 1)), HP_FLOAT32);
    hp_tensor bias = hp_reshape(c, columns, HP_INTS(COLUMNS));
    hp_tensor result = hp_linear(c, hp_cat(c, (hp_tensor[]){rows, rows}, 2, 1),
                                 hp_cat(c, (hp_tensor[]){columns, columns}, 2, 1), bias);
    hp_tensor expected = hp_add(c, hp_mul(c, hp_add(c, rows, rows), bias), bias);
    ck_assert_double_eq(relative_error(result, expected, 0), 0);
}

static int each_way_to_store(void) {
    return 4;
}

static hp_tensor whole_numbers(int64_t rows, int64_t columns, bool is_transposed) {
    hp_tensor drawn = hp_random_normal(
        c, HP_FLOAT32, HP_INTS(2, is_transposed ? columns : rows, is_transposed ? rows : columns));
    drawn = hp_round(c, hp_mul(c, drawn, hp_number(c, 8)));
    return is_transposed ? hp_transpose(c, drawn, 1, 2) : drawn;
}

TEST_EACH(a_deep_batched_matmul_of_whole_numbers_is_that_of_float64, each_way_to_store) {
    hp_tensor left = whole_numbers(_i & 1 ? 1100 : 70, 401, _i & 2);
    hp_tensor right = whole_numbers(401, _i & 1 ? 70 : 1100, _i == 1 || _i == 2);
    hp_tensor exact = hp_matmul(c, hp_cast(c, left, HP_FLOAT64), hp_cast(c, right, HP_FLOAT64));
    ck_assert_double_eq(relative_error(hp_matmul(c, left, right), exact, 0), 0);
}

TEST(attention_never_holds_all_its_scores) {
    enum { LENGTH = 2048 };
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(1, 1, LENGTH, 8));
    hp_tensor_set_requires_grad(c, x, true);
    hp_backward(c, hp_sum(c,
                          hp_attention(c, x, x, x,
                                       &(hp_attention_options){sizeof(hp_attention_options),
                                                               .causal = true, .dropout = 0.1}),
                          NULL, 0, false));
    ck_assert_uint_lt(c->memory.peak_bytes, sizeof(float) * LENGTH * LENGTH / 4);
}

TEST(sixteen_bit_floats_are_rounded_only_at_the_end) {
    hp_tensor x = hp_cast(c, vector_of(NUMBERS(-4)), HP_BFLOAT16);
    ck_assert_double_eq_tol(hp_tensor_item(c, hp_gelu(c, x)), -2 * erfc(4 / M_SQRT2), 1e-6);
    hp_tensor large =
        hp_full(c, 200, HP_FLOAT16, HP_INTS(1, 1, 1, 4)); /* its score is past 65504 */
    hp_attention_options learned = {sizeof learned, .mask = leaf_of(NUMBERS(0))};
    EXPECT_VALUES(hp_attention(c, large, large, large, &learned), 200, 200, 200, 200);
    EXPECT_VALUES(hp_amax(c, hp_random_uniform(c, HP_BFLOAT16, HP_INTS(10000)), NULL, 0, false),
                  1 - 0x1p-8);
}

TEST(a_kernel_outside_the_pool_ignores_the_callers_rounding) {
    hp_tensor x = hp_tensor_from(c, (double[]){1, 0x1p-60}, HP_FLOAT64, HP_INTS(2));
    fesetround(FE_UPWARD);
    hp_tensor sums = hp_cumsum(c, x, 0);
    fesetround(FE_TONEAREST);
    ck_assert_double_eq(hp_tensor_item(c, hp_select(c, sums, 0, 1)), 1);
}
