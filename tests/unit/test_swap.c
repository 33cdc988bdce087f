/* Activation offload: swapping saved tensors to a real file. */

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/blocks.h"

enum { LONG = 750000, LONG_BYTES = 4 * LONG, LINKS = 12 };

static char folder[] = "swap-test-XXXXXX";

static void remove_folder(void) {
    rmdir(folder);
}

static void use_own_folder(void) {
    ck_assert(mkdtemp(folder));
    atexit(remove_folder);
    hp_ctx_destroy(c);
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), .swap_folder = folder}, &c);
}

/* The size of the swap file, or -1 if none is open. */
static int64_t swap_file_size(void) {
    for (int descriptor = 0; descriptor < 100; descriptor++) {
        char target[1024] = "";
        struct stat status;
        if (readlink(phrase_format("/proc/self/fd/%d", descriptor).text, target,
                     sizeof target - 1) > 0 &&
            strstr(target, folder) && fstat(descriptor, &status) == 0)
            return status.st_nlink == 0 ? status.st_size : -1;
    }
    return -1;
}

/* It saves one result for each link, and the last again as two views. */
BLOCK(chain) {
    hp_tensor x = hp_tanh(c, in[0]);
    for (int i = 1; i < LINKS; i++) {
        hp_tensor earlier = x;
        x = hp_tanh(c, earlier);
        hp_drop(c, earlier);
    }
    out[0] = hp_mul(c, hp_reshape(c, x, HP_INTS(-1, 2)), hp_reshape(c, x, HP_INTS(-1, 2)));
    DONE;
}

static hp_tensor plain_gradient(hp_tensor x) {
    hp_scope_begin(c);
    hp_tensor y;
    chain(c, NULL, &x, 1, &y, 1);
    hp_backward(c, total(y));
    return hp_scope_return(c, take_grad(x));
}

static hp_tensor swapped_loss(hp_tensor x) {
    hp_scope_begin(c);
    hp_swap(c, CALLBACK(chain, NULL), &x, 1, &x, 1);
    return hp_scope_return(c, total(x));
}

TEST(swapped_tensors_leave_memory_for_an_unlinked_file_and_come_back_the_same) {
    use_own_folder();
    hp_tensor x = random_leaf(HP_INTS(LONG));
    hp_tensor expected = plain_gradient(x);
    int64_t before = bytes_in_use();
    hp_ctx_reset_peak(c);
    hp_tensor loss = swapped_loss(x);
    ck_assert_int_lt(bytes_in_use() - before, LONG_BYTES / 10);
    ck_assert_int_eq(swap_file_size() / LONG_BYTES, LINKS);
    for (int pass = 0; pass < 2; pass++) {
        hp_backward_many(
            c, &loss, 1,
            &(hp_backward_options){sizeof(hp_backward_options), .retain_graph = HP_CHOICE_YES});
        hp_scope_begin(c);
        EXPECT_SAME(take_grad(x), expected);
        hp_scope_end(c);
        ck_assert_int_lt(bytes_in_use() - before, LONG_BYTES / 10);
    }
    hp_ctx_reset_peak(c);
    hp_backward(c, loss);
    ck_assert_int_lt((int64_t)c->memory.peak_bytes - before, (LINKS - 2) * (int64_t)LONG_BYTES);
}

TEST(the_file_does_not_grow_when_graphs_overlap_for_ever) {
    use_own_folder();
    hp_tensor x = random_leaf(HP_INTS(1024));
    hp_tensor expected = plain_gradient(x);
    hp_tensor older = swapped_loss(x);
    for (int i = 0; i < 50; i++) {
        hp_tensor newer = swapped_loss(x);
        hp_backward(c, older);
        EXPECT_SAME(take_grad(x), expected);
        older = newer;
    }
    ck_assert_int_gt(swap_file_size(), 0);
    ck_assert_int_le(swap_file_size(), 5 * LINKS * 4096);
}

TEST(a_policy_can_swap_an_ops_results) {
    use_own_folder();
    hp_tensor x = random_leaf(HP_INTS(LONG));
    hp_tensor expected = plain_gradient(x);
    int64_t before = bytes_in_use();
    hp_tensor y = recomputed_with(chain, NULL, x, POLICY(swap_everything));
    ck_assert_int_eq((bytes_in_use() - before) / LONG_BYTES, 1);
    ck_assert_int_ge(swap_file_size(), LINKS * (int64_t)LONG_BYTES);
    hp_backward(c, total(y));
    EXPECT_SAME(hp_tensor_grad(c, x), expected);
}

TEST(the_wrapper_leaves_parameters_in_memory) {
    use_own_folder();
    hp_module *dense;
    hp_linear_create(c, NULL, NULL, 1024, 256, NULL, &dense);
    hp_swap_wrap(c, dense, NULL);
    hp_backward(c, total(hp_call(c, dense, NULL, random_leaf(HP_INTS(2, 1024)))));
    ck_assert_int_eq(swap_file_size(), 2 * 1024 * 4);
}

BLOCK(sine) {
    out[0] = hp_sin(c, in[0]);
    DONE;
}

TEST(a_swapped_tensor_that_is_changed_in_place_is_the_usual_error) {
    use_own_folder();
    hp_tensor x = random_leaf(HP_INTS(1024));
    hp_tensor y[2];
    hp_swap(c, CALLBACK(sine, NULL), &x, 1, &y[0], 1);
    hp_tensor_copy(c, x, hp_number(c, 0));
    hp_swap(c, CALLBACK(sine, NULL), &x, 1, &y[1], 1);
    hp_backward(c, total(y[1]));
    EXPECT_SAME(hp_tensor_grad(c, x), hp_full(c, 1, HP_FLOAT32, HP_INTS(1024)));
    hp_backward(c, total(y[0]));
    EXPECT_ERROR(HP_ERROR_STATE, "changed in place");
}

TEST(a_disk_that_takes_no_more_is_a_clear_error_and_the_context_can_go_on) {
    use_own_folder();
    hp_tensor x = random_leaf(HP_INTS(LONG));
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE,
              &(struct rlimit){.rlim_cur = 2 * (rlim_t)LONG_BYTES, .rlim_max = limit.rlim_max});
    swapped_loss(x);
    ck_assert(strstr(hp_error(c), folder));
    EXPECT_ERROR(HP_ERROR_FILE, "File too large; make room there, or swap to another folder");
    setrlimit(RLIMIT_FSIZE, &limit);
    hp_tensor expected = plain_gradient(x);
    hp_backward(c, swapped_loss(x));
    EXPECT_SAME(hp_tensor_grad(c, x), expected);
}

TEST(a_missing_folder_is_named) {
    setenv("HP_SWAP_DIR", "no/such/folder", true);
    hp_ctx_destroy(c);
    hp_ctx_create(NULL, &c);
    swapped_loss(random_leaf(HP_INTS(1024)));
    EXPECT_ERROR(HP_ERROR_FILE, "cannot create a swap file in no/such/folder: No such file");
}

static void swap_and_differentiate(void) {
    hp_backward(c, swapped_loss(random_leaf(HP_INTS(1024))));
}

TEST(failing_any_allocation_is_an_error_and_leaks_nothing) {
    use_own_folder();
    ck_assert_int_gt(check_every_allocation(swap_and_differentiate), 100);
}

TEST(a_small_view_of_a_large_tensor_is_not_swapped) {
    use_own_folder();
    hp_tensor x = hp_slice(c, random_leaf(HP_INTS(LONG)), 0, 0, 2048, 1);
    hp_swap(c, CALLBACK(sine, NULL), &x, 1, &x, 1);
    ck_assert_int_eq(swap_file_size(), -1);
}

BLOCK(save_twos) {
    out[0] = in[0];
    return hp_custom_save(c, hp_full(c, 2, HP_FLOAT32, HP_INTS(1024)));
}

BLOCK(give_saved) {
    out[0] = in[1];
    DONE;
}

BLOCK(with_saved_gradient) {
    return hp_custom_apply(c,
                           &(hp_custom_op){sizeof(hp_custom_op), .name = "twos",
                                           .forward = save_twos, .backward = give_saved},
                           in, 1, out, 1);
}

TEST(backward_does_not_add_into_a_swapped_tensor_that_a_rule_gave_as_a_gradient) {
    use_own_folder();
    hp_tensor x = random_leaf(HP_INTS(1024));
    hp_tensor first = total(x);
    hp_tensor y;
    hp_swap(c, CALLBACK(with_saved_gradient, NULL), &x, 1, &y, 1);
    hp_tensor loss = hp_add(c, first, total(y));
    for (int pass = 0; pass < 2; pass++)
        hp_backward_many(
            c, &loss, 1,
            &(hp_backward_options){sizeof(hp_backward_options), .retain_graph = HP_CHOICE_YES});
    EXPECT_SAME(hp_tensor_grad(c, x), hp_full(c, 6, HP_FLOAT32, HP_INTS(1024)));
}
