/* Tensors, views, and what the public functions add to their ops. */
#include "support/support.h"

static hp_tensor counting(const int64_t *sizes, int64_t rank) {
    int64_t count = 1;
    for (int64_t i = 0; i < rank; i++)
        count *= sizes[i];
    return hp_reshape(c, hp_cast(c, hp_arange(c, 0, count), HP_FLOAT32), sizes, rank);
}

TEST(a_write_through_a_view_reaches_its_base) {
    hp_tensor base = counting(HP_INTS(2, 3));
    hp_tensor columns[3];
    hp_split(c, hp_transpose(c, base, 0, -1), 0, NULL, columns, 3);
    hp_tensor_write(c, hp_reshape(c, columns[1], HP_INTS(2)), (int32_t[]){-1, -2}, HP_INT32, 2);
    EXPECT_VALUES(base, 0, -1, 2, 3, -2, 5);
    ck_assert_str_eq(hp_tensor_device(c, base), "cpu");
}

TEST(reshaping_any_permutation_keeps_the_row_major_order) {
    static const int64_t SHAPES[][3] = {{24, 1, 1}, {2, 12, 1}, {6, 2, 2}, {4, 3, 2},
                                        {1, 8, 3},  {3, 1, 8},  {2, 2, 6}};
    static const int64_t ORDERS[][4] = {{0, 1, 2, 3}, {1, 0, 2, 3}, {0, 1, 3, 2},
                                        {2, 3, 0, 1}, {3, 0, 1, 2}, {0, 2, 1, 3}};
    for (size_t o = 0; o < COUNT_OF(ORDERS); o++) {
        for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
            hp_tensor permuted = hp_permute(c, counting(HP_INTS(2, 3, 1, 4)), ORDERS[o], 4);
            float expected[24];
            float actual[24];
            hp_tensor_read(c, permuted, expected, HP_FLOAT32, 24);
            hp_tensor_read(c, hp_reshape(c, permuted, SHAPES[s], 3), actual, HP_FLOAT32, 24);
            ck_assert_mem_eq(actual, expected, sizeof actual);
        }
    }
}

TEST(split_and_cat_take_any_number_of_parts) {
    enum { PARTS = 1100 };
    static hp_tensor parts[PARTS];
    for (int64_t count = 31; count <= PARTS; count += count < 65 ? 1 : PARTS - 65) {
        hp_tensor whole = counting(HP_INTS(2, count));
        hp_tensor_set_requires_grad(c, whole, true);
        hp_split(c, whole, 1, NULL, parts, count);
        EXPECT_VALUES(parts[count - 1], (double)count - 1, 2 * (double)count - 1);
        hp_tensor joined = hp_cat(c, parts, count, -1);
        hp_backward(c, hp_sum(c, hp_mul(c, joined, whole), NULL, 0, false));
        ck_assert_double_eq(relative_error(hp_tensor_grad(c, whole), hp_add(c, whole, whole), 0),
                            0);
    }
}

TEST(matmul_takes_vectors_as_numpy_does) {
    hp_tensor matrix = counting(HP_INTS(2, 3));
    hp_tensor dot = hp_matmul(c, vector_of(NUMBERS(1, 2)), vector_of(NUMBERS(3, 4)));
    ck_assert_int_eq(hp_tensor_rank(c, dot), 0);
    EXPECT_VALUES(dot, 11);
    EXPECT_VALUES(hp_matmul(c, matrix, vector_of(NUMBERS(1, 0, 2))), 4, 13);
    EXPECT_VALUES(hp_matmul(c, vector_of(NUMBERS(1, 2)), matrix), 6, 9, 12);
    EXPECT_VALUES(hp_matmul(c, counting(HP_INTS(2, 1, 2)), matrix), 3, 4, 5, 9, 14, 19);
}

TEST(the_mean_loss_counts_only_targets_that_are_not_ignored) {
    hp_tensor targets = hp_tensor_from(c, (int32_t[]){1, -100, 0}, HP_INT32, HP_INTS(3));
    EXPECT_VALUES(hp_cross_entropy(c, hp_full(c, 2, HP_FLOAT32, HP_INTS(3, 4)), targets, NULL),
                  log(4));
}

TEST(bad_arguments_are_named_with_their_op) {
    hp_tensor x = counting(HP_INTS(2, 3));
    hp_add(c, x, counting(HP_INTS(2)));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "add: shapes do not broadcast, [2, 3] and [2]");
    hp_reshape(c, x, HP_INTS(4, -1));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "reshape: [2, 3] cannot take the shape [4, -1]");
    hp_sum(c, x, HP_INTS(2), false);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "sum: there is no dimension 2 in a tensor that has 2");
    hp_permute(c, x, HP_INTS(1, -1));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "permute: dimension 1 is listed twice");
    hp_split(c, x, 1, NULL, (hp_tensor[2]){0}, 2);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "split: a size of 3 does not divide into 2 equal parts");
    hp_embedding(c, hp_arange(c, 0, 3), x);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "index 2, at position 2, is outside 0 to 1");
    hp_cross_entropy(c, x, hp_arange(c, 2, 4), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "cross_entropy: target 3, at position 1, is outside 0 to 2");
    hp_linear(c, x, hp_cast(c, x, HP_FLOAT64), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "dtypes differ, float32 and float64");
    hp_tensor_read(c, x, (float[5]){0}, HP_FLOAT32, 5);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "a buffer of 5 elements does not match float32 [2, 3]");
    hp_dropout(c, x, NAN);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "from 0 to 1");
}

TEST(topk_gives_values_and_indices_and_a_nan_is_the_extreme) {
    hp_tensor x = leaf_of(NUMBERS(2, 7, 1, 5));
    hp_tensor indices;
    hp_tensor values = hp_topk(c, x, 2, -1, true, &indices);
    EXPECT_VALUES(values, 7, 5);
    EXPECT_VALUES(indices, 1, 3);
    hp_backward(c, hp_prod(c, values, NULL, 0, false));
    EXPECT_VALUES(hp_tensor_grad(c, x), 0, 5, 0, 7);
    hp_tensor spoiled = vector_of(NUMBERS(2, NAN, 1));
    EXPECT_VALUES(
        hp_stack(c, HP_TENSORS(hp_argmax(c, spoiled, 0, false), hp_argmin(c, spoiled, 0, false)),
                 0),
        1, 1);
    ck_assert(isnan(hp_tensor_item(c, hp_amin(c, hp_relu(c, spoiled), NULL, 0, false))));
}

TEST(slices_and_pads_follow_pythons_rules) {
    hp_tensor x = counting(HP_INTS(2, 3));
    EXPECT_VALUES(hp_slice(c, x, 1, -100, -1, 1), 0, 1, 3, 4);
    EXPECT_VALUES(hp_slice(c, x, 1, 0, INT64_MAX, INT64_MAX), 0, 3);
    ck_assert_int_eq(hp_tensor_count(c, hp_slice(c, x, 0, 2, 1, 1)), 0);
    EXPECT_VALUES(hp_pad(c, x, HP_INTS(-2, 1, 1, 0), 9), 9, 9, 2, 9, 5, 9);
    EXPECT_VALUES(hp_gather(c, x, 1, hp_tensor_from(c, (uint8_t[]){2, 2}, HP_UINT8, HP_INTS(1, 2))),
                  2, 2);
    EXPECT_VALUES(hp_softmax(c, hp_full(c, 1, HP_FLOAT32, HP_INTS(2, 1)), 0), 0.5, 0.5);
}

TEST(small_integers_wrap_and_large_ones_stay_exact) {
    hp_tensor bytes = hp_tensor_from(c, (uint8_t[]){200, 100}, HP_UINT8, HP_INTS(2));
    EXPECT_VALUES(hp_add(c, bytes, bytes), 144, 200);
    EXPECT_VALUES(hp_sum(c, bytes, NULL, 0, false), 300);
    hp_tensor large = hp_arange(c, INT64_MAX - 2, INT64_MAX);
    EXPECT_VALUES(hp_sub(c, large, hp_amin(c, large, NULL, 0, false)), 0, 1);
}

TEST(mistakes_that_would_broadcast_or_give_garbage_are_refused) {
    hp_tensor x = counting(HP_INTS(2, 1));
    hp_mse_loss(c, x, counting(HP_INTS(2)), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "mse_loss: the input is [2, 1], but the targets are [2]");
    hp_binary_cross_entropy(c, hp_add(c, x, x), x, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "2 is not a probability");
    hp_conv2d(c, counting(HP_INTS(1, 1, 2, 2)), counting(HP_INTS(1, 1, 3, 3)), NULL, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "conv2d: the window reaches over 3");
    hp_add(c, hp_cast(c, x, HP_FLOAT64), hp_cast(c, x, HP_COMPLEX64));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "complex128");
    hp_scatter_add(c, x, 0, hp_cast(c, x, HP_INT64), hp_cast(c, x, HP_BOOL));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "scatter_add: dtypes differ, float32 and bool");
    ck_assert(isnan(hp_tensor_item(c, hp_clamp(c, hp_number(c, 1), hp_number(c, NAN), NULL))));
    hp_amax(c, counting(HP_INTS(0, 2)), HP_INTS(0), false);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no extreme");
}
