/* Small computations on DTensors that other systems have got wrong. */
#include "comm/job/job.h"
#include "mesh/mesh.h"

static hp_tensor counting_in(const char *text, const int64_t *sizes, int64_t rank) {
    return hp_dtensor_distribute(c, counting(sizes, rank), layout(text));
}

TEST_EACH(short_and_empty_shards_come_together_again, on_four) {
    hp_tensor x = counting_in("(x)", HP_INTS(5, 2));
    ck_assert_int_eq(hp_tensor_size(c, local_of(x), 0), ((int[]){2, 2, 1, 0})[own_place()]);
    hp_tensor by_columns = hp_dtensor_redistribute(c, x, layout("(None, x)"));
    EXPECT_SAME(local_of(hp_dtensor_redistribute(c, x, layout("()"))), counting(HP_INTS(5, 2)));
    EXPECT_SAME(local_of(hp_dtensor_redistribute(c, by_columns, layout("()"))),
                counting(HP_INTS(5, 2)));
}

TEST_EACH(a_second_axis_cuts_what_the_first_has_left, on_two_by_two) {
    hp_tensor x = counting_in("((x, y))", HP_INTS(5, 3));
    ck_assert_int_eq(hp_tensor_size(c, local_of(x), 0), ((int[]){2, 1, 1, 1})[own_place()]);
}

TEST_EACH(a_mean_is_over_elements_and_not_over_shards, on_two) {
    EXPECT_VALUES(hp_mean(c, counting_in("(x)", HP_INTS(3, 4)), NULL, 0, false), 5.5);
    EXPECT_VALUES(hp_mean(c, counting_in("(x)", HP_INTS(1, 4)), NULL, 0, false), 1.5);
}

TEST_EACH(a_reshape_across_the_sharded_dimension_keeps_the_order, on_two) {
    hp_tensor x = hp_reshape(c, counting_in("(None, x)", HP_INTS(2, 4)), HP_INTS(4, 2));
    EXPECT_SAME(x, counting(HP_INTS(4, 2)));
}

TEST_EACH(a_partial_sum_is_completed_before_what_is_not_linear, on_two) {
    hp_tensor part = own_place() == 0 ? vector_of(NUMBERS(3, -1)) : vector_of(NUMBERS(-2, 4));
    hp_tensor x = hp_dtensor_from_local(c, part, layout("() sum(x)"), NULL, 0);
    EXPECT_VALUES(hp_amax(c, x, NULL, 0, false), 3);
    EXPECT_VALUES(hp_relu(c, x), 1, 3);
    EXPECT_VALUES(hp_add(c, x, hp_number(c, 10)), 11, 13);
    EXPECT_VALUES(hp_sqrt(c, total(hp_mul(c, x, x))), sqrt(10));
    EXPECT_LAYOUT(hp_mul(c, hp_add(c, x, x), hp_number(c, 3)), "(None) sum(\"x\")");
}

TEST(random_numbers_have_the_same_bits_under_every_layout) {
    hp_ctx_set_seed(c, 7);
    hp_tensor normal = hp_random_normal(c, HP_FLOAT32, HP_INTS(5, 6));
    hp_tensor dropped = hp_dropout(c, normal, 0.5);
    hp_tensor uniform = hp_random_uniform(c, HP_FLOAT32, HP_INTS(5, 6));
    layout_list all = layouts_for(normal);
    for (int i = 0; i < all.count; i++) {
        if (all.items[i]->partials)
            continue;
        hp_ctx_set_seed(c, 7);
        hp_tensor x = hp_dtensor_random_normal(c, HP_FLOAT32, HP_INTS(5, 6), all.items[i]);
        ck_assert_ptr_eq(hp_tensor_layout(c, x), all.items[i]);
        EXPECT_SAME(x, normal);
        EXPECT_SAME(hp_dropout(c, x, 0.5), dropped);
        EXPECT_SAME(hp_dtensor_random_uniform(c, HP_FLOAT32, HP_INTS(5, 6), all.items[i]), uniform);
        ck_assert_double_gt(relative_error(hp_dropout(c, x, 0.5), dropped, 1), 0);
    }
}

TEST(a_full_tensor_has_its_value_also_when_partial) {
    EXPECT_VALUES(hp_dtensor_full(c, 3, HP_FLOAT32, HP_INTS(2), layout("() sum(x)")), 3, 3);
    EXPECT_VALUES(hp_dtensor_full(c, 3, HP_INT64, HP_INTS(2), layout("(x)")), 3, 3);
}

TEST(a_plain_tensor_among_dtensors_is_an_error_unless_it_is_a_scalar) {
    hp_tensor x = counting_in("(x)", HP_INTS(3));
    hp_add(c, x, counting(HP_INTS(3)));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "add: input 1, float32 [3], is a plain tensor among DTensors");
    hp_mse_loss(c, x, counting(HP_INTS(3)), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "is a plain tensor among DTensors");
    hp_tensor scalar = hp_full(c, 2, HP_FLOAT32, NULL, 0);
    hp_tensor_set_requires_grad(c, scalar, true);
    hp_backward(c, total(hp_mul(c, x, scalar)));
    ck_assert_ptr_null(hp_tensor_layout(c, hp_tensor_grad(c, scalar)));
    EXPECT_VALUES(hp_tensor_grad(c, scalar), 3);
}

TEST_EACH(attention_by_heads_on_a_fused_projection_needs_no_traffic, on_two) {
    char text[1024] = "";
    hp_tensor x = spread(hp_random_normal(c, HP_FLOAT32, HP_INTS(2, 3, 8)), layout("()"));
    hp_tensor fused =
        hp_dtensor_random_normal(c, HP_FLOAT32, HP_INTS(8, 24), layout("(None, x/3)"));
    hp_tensor last = hp_dtensor_random_normal(c, HP_FLOAT32, HP_INTS(8, 8), layout("(x)"));
    FILE *log = fmemopen(text, sizeof text, "w");
    hp_dtensor_set_debug_log(c, log);
    hp_tensor parts[3];
    hp_split(c, hp_matmul(c, x, fused), -1, (int64_t[]){8, 8, 8}, parts, 3);
    for (int i = 0; i < 3; i++)
        parts[i] = hp_transpose(c, hp_reshape(c, parts[i], HP_INTS(2, 3, 4, 2)), 1, 2);
    hp_tensor heads = hp_attention(c, parts[0], parts[1], parts[2], NULL);
    hp_tensor y = hp_matmul(c, hp_flatten(c, hp_transpose(c, heads, 1, 2), 2, 3), last);
    fflush(log);
    ck_assert_str_eq(text, "");
    hp_relu(c, y);
    hp_dtensor_set_debug_log(c, NULL);
    fclose(log);
    ck_assert_msg(strstr(text, "relu: all-reduce over x, 192 bytes"), "%s", text);
}

TEST(values_are_written_and_read_whole_and_printed_in_part) {
    hp_tensor x = hp_dtensor_full(c, 0, HP_FLOAT32, HP_INTS(3), layout("(x)"));
    hp_tensor_write(c, x, (float[]){4, 5, 6}, HP_FLOAT32, 3);
    EXPECT_VALUES(x, 4, 5, 6);
    ck_assert_ptr_nonnull(strstr(hp_tensor_format(c, x), "this worker's part of float32 [3]"));
    hp_tensor_copy(c, x, spread(counting(HP_INTS(3)), layout("() sum(x)")));
    EXPECT_VALUES(x, 0, 1, 2);
}

TEST_EACH(a_write_reaches_the_tensor_or_is_refused_and_replicas_stay_equal, on_two) {
    hp_tensor x = counting_in("(x)", HP_INTS(2, 2));
    hp_tensor_copy(c, hp_select(c, x, 1, 0), hp_number(c, 9));
    EXPECT_VALUES(x, 9, 1, 9, 3);
    hp_tensor_copy(c, hp_detach(c, hp_select(c, x, 0, 1)), hp_number(c, 8));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "had to be gathered");
    hp_tensor same = counting_in("()", HP_INTS(2));
    hp_tensor_copy(c, hp_dtensor_redistribute(c, same, layout("(x)")), hp_number(c, 5));
    hp_tensor_copy(c, hp_dtensor_redistribute(c, same, layout("() sum(x)")), hp_number(c, 5));
    EXPECT_VALUES(local_of(same), 0, 1);
}

static void compute_on_a_mesh_of_one(void) {
    hp_tensor x = counting_in("(x)", HP_INTS(4, 2));
    hp_tensor_set_requires_grad(c, x, true);
    hp_tensor y = hp_dtensor_redistribute(c, x, layout("(None, x/2)"));
    hp_backward(c, total(hp_relu(c, hp_matmul(c, y, hp_transpose(c, x, 0, 1)))));
}

static int alone(void) {
    return hp_job_size(c) == 1;
}

TEST_EACH(failing_any_allocation_is_an_error_and_leaks_nothing, alone) {
    ck_assert_int_gt(check_every_allocation(compute_on_a_mesh_of_one), 2);
}

static void call_everything_alone(void) {
    const int32_t own[] = {1, 2, 3};
    int32_t got[] = {9, 9, 9};
    hp_work *work;
    hp_comm_all_reduce(c, own, got, 3, HP_INT32, HP_COMM_SUM,
                       &(hp_comm_options){.size = sizeof(hp_comm_options), .work = &work});
    ck_assert(work && hp_work_is_done(work) && hp_work_wait(c, work) == HP_OK);
    ck_assert(got[0] == 3 && got[1] == 6 && got[2] == 9);
    hp_comm_all_gather(c, own, got, 1, HP_INT32, NULL);
    ck_assert(got[0] == 1 && got[1] == 1 && got[2] == 1);
    hp_comm_all_to_all(c, own, got, 1, HP_INT32, NULL);
    ck_assert(got[0] == 2 && got[1] == 2 && got[2] == 2);
    hp_comm_reduce_scatter(c, own, got, 1, HP_INT32, HP_COMM_PRODUCT, NULL);
    hp_comm_receive(c, got + 1, 1, HP_INT32, 0, NULL);
    hp_comm_broadcast(c, got, 3, HP_INT32, 0, NULL);
    hp_comm_send(c, got, 3, HP_INT32, 2, NULL);
    hp_comm_barrier(c, NULL);
    ck_assert(got[0] == 8 && got[1] == 0 && got[2] == 2);
    EXPECT_OK();
    hp_comm_broadcast(c, got, 3, HP_INT32, 3, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no member 3");
}

TEST_EACH(calls_that_a_worker_skips_have_results_and_count_in_no_communicator, on_three) {
    c->comm->job->skips_collectives = hp_job_rank(c) == 1;
    if (c->comm->job->skips_collectives)
        call_everything_alone();
    c->comm->job->skips_collectives = false;
    int64_t sum = hp_job_rank(c);
    hp_comm_all_reduce(c, &sum, &sum, 1, HP_INT64, HP_COMM_SUM, NULL);
    ck_assert_int_eq(sum, 3);
}
