/* What collectives check and compute without any peer. */
#include "common/half.h"
#include "common/reduce/reduce.h"
#include "common/reduce/tree.h"
#include "common/wire/address.h"
#include "support/support.h"

#define OPTIONS(...) (&(hp_comm_options){sizeof(hp_comm_options), __VA_ARGS__})

/* Reduces three terms as (a + b) + c. */
static void reduce_three(hp_dtype dtype, hp_comm_op op, const void *values, void *out) {
    const char *first = values;
    size_t size = dtype_size(dtype);
    const reduce_term terms[] = {{.data = first},
                                 {.data = first + size, .additions = 1},
                                 {.data = first + 2 * size, .additions = 1}};
    reduce_terms((reducer){.dtype = dtype, .op = op, .terms = 3}, terms, 3, true, out, 1);
}

TEST(sixteen_bit_floats_are_accumulated_in_float32) {
    uint16_t sum;
    reduce_three(
        HP_BFLOAT16, HP_COMM_SUM,
        (uint16_t[]){bfloat16_from_float(256), bfloat16_from_float(1), bfloat16_from_float(1)},
        &sum);
    ck_assert_float_eq(bfloat16_to_float(sum), 258);
    uint16_t large = float16_from_float(60000);
    reduce_three(HP_FLOAT16, HP_COMM_MEAN, (uint16_t[]){large, large, large}, &sum);
    ck_assert_float_eq(float16_to_float(sum), 60000);
}

TEST(a_mean_of_integers_does_not_overflow_and_rounds_toward_zero) {
    uint8_t small;
    int32_t negative;
    reduce_three(HP_UINT8, HP_COMM_MEAN, (uint8_t[]){255, 255, 254}, &small);
    reduce_three(HP_INT32, HP_COMM_MEAN, (int32_t[]){INT32_MIN, INT32_MIN, 0}, &negative);
    ck_assert(small == 254 && negative == -1431655765);
}

TEST(a_nan_in_any_place_wins_a_minimum_and_a_maximum) {
    for (int place = 0; place < 3; place++) {
        float values[] = {1, 2, 3};
        float results[2];
        values[place] = NAN;
        reduce_three(HP_FLOAT32, HP_COMM_MIN, values, &results[0]);
        reduce_three(HP_FLOAT32, HP_COMM_MAX, values, &results[1]);
        ck_assert(isnan(results[0]) && isnan(results[1]));
    }
}

TEST(a_range_splits_into_the_subtrees_that_pushing_its_terms_leaves) {
    for (int64_t terms = 1; terms <= 40; terms++) {
        for (int64_t first = 0; first < terms; first++) {
            tree_stack stack = {.terms = terms};
            for (int64_t end = first + 1; end <= terms; end++) {
                span subtrees[TREE_MAX_SUBTREES];
                tree_push(&stack, (span){.first = end - 1, .count = 1});
                int count =
                    tree_split((span){.first = first, .count = end - first}, terms, subtrees);
                if (count != stack.depth ||
                    memcmp(subtrees, stack.sums, (size_t)count * sizeof(span)) != 0)
                    ck_abort_msg("terms %d to %d of %d", (int)first, (int)end, (int)terms);
            }
        }
    }
}

TEST(wrong_arguments_are_named) {
    float data[4] = {0};
    hp_work *work = (hp_work *)data;
    hp_comm_barrier(c, OPTIONS(.work = &work));
    EXPECT_ERROR(HP_ERROR_STATE, "barrier: this needs a job");
    ck_assert(!work);
    hp_job_join(c, NULL);
    hp_comm_all_reduce(c, data, data + 1, 2, HP_FLOAT32, HP_COMM_SUM, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "all-reduce: the input and the output overlap");
    hp_comm_all_to_all(c, data, data, 1, HP_FLOAT32, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "all-to-all: the input and the output overlap");
    hp_comm_gather(c, data, NULL, 1, HP_FLOAT32, 0, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "the output is NULL");
    hp_comm_all_reduce(c, data, data, -1, HP_FLOAT32, HP_COMM_SUM, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "a count must be from 0 to 2^48, not -1");
    hp_comm_all_gather(c, data, data, 0, HP_FLOAT32, OPTIONS(.counts = (int64_t[]){-2}));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "not -2");
    hp_comm_all_reduce(c, data, data, 1, HP_COMPLEX64, HP_COMM_MAX, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "complex64 has no op 4 (max)");
    hp_comm_broadcast(c, data, 1, 77, 0, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "77 is not an hp_dtype");
    hp_comm_broadcast(c, data, 1, HP_FLOAT32, 1, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no member 1 in a group of 1");
    hp_comm_receive(c, data, 1, HP_FLOAT32, 0, NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "receive: member 0 cannot be its own peer");
    hp_comm_barrier(c, OPTIONS(.label = "a\nb"));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "a label must be");
    hp_comm_broadcast(c, data, 1, HP_FLOAT32, 0, OPTIONS(.counts = (int64_t[]){1}));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "takes no list of counts");
    hp_comm_all_to_all(c, data, data + 2, 0, HP_FLOAT32, OPTIONS(.counts = (int64_t[]){1}));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "which needs both");
    hp_job_group(c, HP_INTS(1), NULL);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "cannot have rank 1 in a job of 1");
    hp_comm_all_reduce(c, NULL, NULL, 0, HP_FLOAT32, HP_COMM_SUM, NULL);
}

TEST(a_group_is_found_again_and_work_is_waited_for_once) {
    hp_work *work;
    hp_job_join(c, NULL);
    hp_group *group = hp_job_group(c, HP_INTS(0), "a");
    ck_assert(group == hp_job_group(c, HP_INTS(0), "a") &&
              group != hp_job_group(c, HP_INTS(0), "b"));
    hp_comm_barrier(c, OPTIONS(group, .work = &work));
    hp_job_leave(c);
    ck_assert(hp_work_is_done(work) && hp_work_wait(c, work) == HP_OK);
    hp_work_wait(c, work);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "destroyed already");
    hp_comm_barrier(c, OPTIONS(group));
    EXPECT_ERROR(HP_ERROR_STATE, "has left its job");
}

/* The host's name resolves to 127.0.1.1, and a bridge for containers comes before its real
 * interface. */
static const interface INTERFACES[] = {{.name = "lo", .address = {"127.0.0.1"}},
                                       {.name = "docker0", .address = {"172.17.0.1"}},
                                       {.name = "eth0", .address = {"2001:db8::5"}},
                                       {.name = "eth0", .address = {"10.0.0.5"}}};

TEST(a_worker_advertises_the_address_on_its_route_to_hpd) {
    ck_assert_str_eq(address_choose("10.0.0.5", "172.17.0.1").text, "10.0.0.5");
    ck_assert_str_eq(address_choose("127.0.1.1", "10.0.0.5").text, "10.0.0.5");
    ck_assert_str_eq(address_choose("", "10.0.0.5").text, "10.0.0.5");
    ck_assert_str_eq(address_choose("::1", "").text, "127.0.0.1");
    ck_assert_str_eq(address_toward_endpoint("tcp://127.0.1.1:7070").text, "127.0.0.1");
    ck_assert_str_eq(address_toward_endpoint("ipc:///run/hpd/hpd.sock").text, "");
}

TEST(an_interface_is_chosen_by_name_or_address) {
    phrase chosen;
    failure why;
    ck_assert(address_of_interface(INTERFACES, COUNT_OF(INTERFACES), "eth0", &chosen, &why));
    ck_assert_str_eq(chosen.text, "10.0.0.5");
    ck_assert(address_of_interface(INTERFACES, COUNT_OF(INTERFACES), "2001:db8::5", &chosen, &why));
    ck_assert_str_eq(chosen.text, "2001:db8::5");
    ck_assert(!address_of_interface(INTERFACES, 2, "eth0", &chosen, &why));
    ck_assert_str_eq(
        why.text,
        "HP_INTERFACE is \"eth0\", but this host has only lo (127.0.0.1), docker0 (172.17.0.1)");
}
