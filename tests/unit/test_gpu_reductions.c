/* Sums, the exact sum of squares and indexing on a GPU, against the CPU's bits. */
#include <float.h>

#include "kernels/math/indexing.h"
#include "kernels/math/reduction.h"
#include "kernels/math/row_format.h"
#include "kernels/math/squares.h"
#include "support/twins.h"

static void check_sum(hp_dtype dtype, dim_extents e) {
    twin x = twin_create(dtype, e.outer * e.length * e.inner, dtype == HP_INT64 ? WILD : TAME);
    twin out = twin_create(dtype, e.outer * e.inner + 1, TAME);
    ON_EACH_SIDE ()
        kernel_sum(c, dtype, twin_at(x, 0), twin_at(out, 0), e);
    expect_twins_alike(out, "[%d, %d, %d]", (int)e.outer, (int)e.length, (int)e.inner);
}

TEST(sums_keep_their_order_through_every_pass) {
    static const dim_extents CASES[] = {{0, 5, 1},    {3, 0, 1},          {2, 0, 3},
                                        {9, 1, 1},    {17, 33, 1},        {3, 2048, 1},
                                        {3, 2049, 1}, {2, 37 * 2048, 1},  {1, 64, 300},
                                        {3, 65, 5},   {2, 7 * 64 - 1, 3}, {2, 259 * 64 + 1, 2}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        check_sum(HP_FLOAT32, CASES[i]);
        check_sum(HP_INT64, CASES[i]);
    }
    if (test_gpu_is_thorough())
        check_sum(HP_FLOAT32, (dim_extents){.outer = 1, .length = 10000019, .inner = 1});

    twin sum = twin_create(HP_FLOAT32, 1000, WILD);
    twin term = twin_create(HP_FLOAT32, 1000, WILD);
    ON_EACH_SIDE ()
        kernel_accumulate(c, HP_FLOAT32, twin_at(sum, 0), twin_at(term, 0), sum.count);
    expect_twins_alike(sum, "accumulating");
}
END_TEST

/* Adds the squares twice, so that the digits on the device have to carry into their high words. */
static exact_sum check_squares(twin x) {
    twin_upload(x);
    exact_sum expected = {0};
    exact_sum *on_device = test_upload(&expected, sizeof expected);
    task_list tasks = {0};
    for (int time = 0; time < 2; time++) {
        twin_choose_side(ON_CPU);
        squares_add_to_list(c, &tasks, &expected, twin_at(x, 0), HP_FLOAT32, x.count);
        twin_choose_side(ON_GPU);
        squares_add_on_gpu(c, on_device, twin_at(x, 0), x.count);
    }
    task_list_run(c, &tasks);
    exact_sum_carry(&expected);
    exact_sum found;
    test_download(&found, on_device, sizeof found);
    exact_sum_carry(&found);
    ck_assert((found.not_finite > 0) == (expected.not_finite > 0));
    if (expected.not_finite == 0)
        ck_assert_mem_eq(found.digits, expected.digits, sizeof found.digits);
    return found;
}

TEST(squares_are_summed_exactly_at_every_exponent) {
    twin x = twin_create(HP_FLOAT32, test_gpu_is_thorough() ? 30000001 : 50001, WILD);
    float *values = (float *)x.on[ON_CPU];
    ck_assert_int_gt(check_squares(x).not_finite, 0);
    for (int64_t i = 0; i < x.count; i++)
        values[i] = isfinite(values[i]) ? values[i] : FLT_MAX;
    ck_assert_int_eq(check_squares(x).not_finite, 0);
    values[x.count - 1] = -INFINITY;
    ck_assert_int_gt(check_squares(x).not_finite, 0);

    exact_sum sum = {0};
    const float *sides = test_upload((float[]){3, -4, 0x1p-149F}, 3 * sizeof(float));
    exact_sum *on_device = test_upload(&sum, sizeof sum);
    squares_add_on_gpu(c, on_device, sides, 0);
    squares_add_on_gpu(c, on_device, sides, 3);
    test_download(&sum, on_device, sizeof sum);
    ck_assert_double_eq(squares_total(&sum), 25);
}
END_TEST

/* ---- Indexing ---- */

enum { OUTER = 2, SIZE = 11, PICKS = 70, INNER = 37 };

static twin create_indices(int64_t count, int64_t limit) {
    twin indices = twin_create(HP_INT64, count, WILD);
    uint64_t *values = (uint64_t *)indices.on[ON_CPU];
    for (int64_t i = 0; i < count; i++)
        values[i] %= (uint64_t)limit;
    twin_upload(indices);
    return indices;
}

static void check_gather(hp_dtype dtype, bool scatters) {
    twin whole = twin_create(dtype, OUTER * SIZE * INNER, TAME);
    twin picked = twin_create(dtype, OUTER * PICKS * INNER, TAME);
    twin indices = create_indices(picked.count, SIZE);
    ON_EACH_SIDE ()
        (scatters ? kernel_scatter_add
                  : kernel_gather)(c, &(gather_arguments){.dtype = dtype,
                                                          .whole = twin_at(whole, 0),
                                                          .picked = twin_at(picked, 0),
                                                          .indices = twin_at(indices, 0),
                                                          .outer = OUTER,
                                                          .size = SIZE,
                                                          .count = PICKS,
                                                          .inner = INNER});
    expect_twins_alike(scatters ? whole : picked, scatters ? "scatter_add" : "gather");
}

/* `whole` is a shard, whose slices begin at `first`. */
static index_select_arguments selecting(twin whole, twin picked, twin indices, int64_t first) {
    return (index_select_arguments){.dtype = picked.dtype,
                                    .whole = twin_at(whole, 0),
                                    .picked = twin_at(picked, 0),
                                    .indices = twin_at(indices, 0),
                                    .host_indices = (const int64_t *)indices.on[ON_CPU],
                                    .first = first,
                                    .outer = OUTER,
                                    .size = SIZE,
                                    .count = indices.count,
                                    .inner = INNER};
}

static void check_index_select(hp_dtype dtype, gemm_format format) {
    twin rows = twin_create(dtype, OUTER * SIZE * INNER, TAME);
    twin whole = rows;
    if (format != GEMM_NATIVE) {
        int64_t bytes = row_format_bytes(format, INNER);
        whole = twin_create(HP_UINT8, bytes * OUTER * SIZE, TAME);
        for (int64_t row = 0; row < OUTER * SIZE; row++)
            ck_assert(kernel_narrow_row(format, (float *)rows.on[ON_CPU] + row * INNER, INNER,
                                        whole.on[ON_CPU] + row * bytes));
        twin_upload(whole);
    }
    twin picked = twin_create(dtype, OUTER * PICKS * INNER + 1, TAME);
    twin indices = create_indices(PICKS, SIZE + 4);
    ON_EACH_SIDE () {
        index_select_arguments a = selecting(whole, picked, indices, 2);
        a.format = format;
        kernel_index_select(c, &a);
    }
    expect_twins_alike(picked, "index_select in format %d", format);
}

static void check_index_add(int64_t picks, int64_t first) {
    twin whole = twin_create(HP_FLOAT32, OUTER * SIZE * INNER + 1, TAME);
    twin picked = twin_create(HP_FLOAT32, OUTER * picks * INNER, TAME);
    twin indices = create_indices(picks, SIZE + 4);
    ON_EACH_SIDE ()
        ck_assert(kernel_embedding_grad_add(
            c, &(embedding_grad_arguments){.table = twin_at(whole, 0),
                                           .rows = twin_at(picked, 0),
                                           .host_indices = (const int64_t *)indices.on[ON_CPU],
                                           .table_rows = OUTER * SIZE,
                                           .count = picks,
                                           .width = INNER}));
    expect_twins_alike(whole, "an embedding's gradient of %d rows", (int)picks);
    ON_EACH_SIDE () {
        index_select_arguments a = selecting(whole, picked, indices, first);
        ck_assert(kernel_index_add(c, &a));
    }
    expect_twins_alike(whole, "index_add of %d from %d on", (int)picks, (int)first);
}

TEST(repeated_indices_add_in_order_and_other_shards_count_as_zeros) {
    for (int scatters = 0; scatters <= 1; scatters++) {
        check_gather(HP_FLOAT32, scatters);
        check_gather(HP_INT64, scatters);
    }
    check_index_select(HP_INT64, GEMM_NATIVE);
    for (gemm_format format = GEMM_NATIVE; format <= GEMM_Q4_0; format++)
        check_index_select(HP_FLOAT32, format);
    check_index_add(PICKS, 2);
    check_index_add(PICKS, 100);
    check_index_add(0, 0);

    twin counted = twin_create(HP_INT64, 301, TAME);
    ON_EACH_SIDE ()
        kernel_arange(c, twin_at(counted, 0), INT64_MAX - 300, INT64_MAX);
    expect_twins_alike(counted, "arange");
}
END_TEST
