/* The thread pool, and how its size is chosen. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/float_mode.h"
#include "common/system/cgroup.h"
#include "runtime/context.h"
#include "runtime/cpus.h"
#include "support/support.h"

enum { ITEMS = 1000, GRAIN = 7 };

static void mark_items(const void *arguments, piece part) {
    int *starts = (int *)arguments;
    *(int64_t *)part.scratch = part.begin;
    for (int64_t i = part.begin; i < part.end; i++)
        starts[i] += (int)*(volatile int64_t *)part.scratch + 1;
}

TEST(every_item_runs_once_in_the_same_piece_whatever_the_threads) {
    for (int round = 0; round < 200; round++) {
        if (round % 40 == 0)
            pool_resize(c, 1 + round / 40);
        int starts[ITEMS] = {0};
        pool_run(c, &(pool_work){.task = mark_items,
                                 .arguments = starts,
                                 .count = ITEMS,
                                 .grain = GRAIN,
                                 .scratch_bytes = sizeof(int64_t)});
        for (int i = 0; i < ITEMS; i++)
            if (starts[i] != i / GRAIN * GRAIN + 1)
                ck_abort_msg("item %d has %d", i, starts[i]);
    }
}

TEST(workers_divide_the_quota_and_the_cpus_that_they_share) {
    ck_assert_int_eq(cpus_share((cpu_limits){.allowed = 64, .quota = 4}, 2, 2), 2);
    ck_assert_int_eq(cpus_share((cpu_limits){.allowed = 64, .quota = 0.5}, 2, 2), 1);
    ck_assert_int_eq(cpus_share((cpu_limits){.allowed = 3, .quota = INFINITY}, 1, 1), 3);
    /* Workers that are pinned to different CPUs share none. */
    ck_assert_int_eq(cpus_share((cpu_limits){.allowed = 8, .quota = INFINITY}, 4, 1), 8);
}

static void put(const char *path, const char *contents) {
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(contents, file);
    fclose(file);
}

static double quota_for(const char *membership) {
    return cgroup_cpu_quota(
               (cgroup_files){.membership = temporary_file(membership, strlen(membership)).text,
                              .mount = "."})
        .amount;
}

static cgroup_limit memory_for(const char *membership) {
    return cgroup_memory_limit((cgroup_files){
        .membership = temporary_file(membership, strlen(membership)).text, .mount = "."});
}

TEST(the_tightest_cgroup_limit_counts_in_either_version) {
    static const char *const FOLDERS[] = {"a", "a/b", "c", "cpu,cpuacct", "memory"};
    static const char *const FILES[][2] = {{"a/cpu.max", "400000 100000\n"},
                                           {"a/b/cpu.max", "max 100000\n"},
                                           {"a/memory.max", "4096\n"},
                                           {"a/b/memory.max", "max\n"},
                                           {"a/b/memory.high", "max\n"},
                                           {"c/memory.max", "4096\n"},
                                           {"c/memory.high", "1024\n"},
                                           {"memory/memory.limit_in_bytes", "2048\n"},
                                           {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                           {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}};
    char root[] = "/tmp/hp-cgroup-XXXXXX";
    ck_assert_int_eq(chdir(mkdtemp(root)), 0);
    for (size_t i = 0; i < COUNT_OF(FOLDERS); i++)
        mkdir(FOLDERS[i], S_IRWXU);
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        put(FILES[i][0], FILES[i][1]);
    ck_assert_double_eq(quota_for("0::/a/b\n"), 4);
    ck_assert_double_eq(quota_for("3:memory:/a\n2:cpu,cpuacct:/docker/outside\n0::/\n"), 0.5);
    ck_assert(isinf(quota_for("0::/elsewhere\nnonsense\n")));
    ck_assert_double_eq(memory_for("0::/a/b\n").amount, 4096);
    ck_assert_double_eq(memory_for("0::/c\n").amount, 1024);
    ck_assert_double_eq(memory_for("3:memory:/docker/outside\n0::/a\n").amount, 2048);
    ck_assert(memory_for("0::/a/b\n").group == memory_for("0::/a\n").group);
    ck_assert(memory_for("0::/a\n").group != memory_for("3:memory:/\n").group);
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        unlink(FILES[i][0]);
    for (size_t i = COUNT_OF(FOLDERS); i-- > 0;)
        rmdir(FOLDERS[i]);
    rmdir(root);
}

static hp_tensor mixed_work(void) {
    hp_ctx_set_seed(c, 3);
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(1100, 96));
    hp_tensor w = hp_random_normal(c, HP_FLOAT32, HP_INTS(1056, 96));
    hp_tensor scale = hp_random_normal(c, HP_FLOAT32, HP_INTS(96));
    hp_tensor_set_requires_grad(c, scale, true);
    hp_tensor y = hp_dropout(
        c, hp_gelu_tanh(c, hp_linear(c, hp_layer_norm(c, x, scale, scale, 1e-5), w, NULL)), 0.1);
    y = hp_reshape(c, y, HP_INTS(11, 33, 100, 32));
    hp_backward(c, hp_sum(c, hp_attention(c, y, y, y, NULL), NULL, 0, false));
    return hp_tensor_grad(c, scale);
}

TEST(large_ops_give_the_same_bits_on_any_number_of_threads) {
    pool_resize(c, 1);
    hp_tensor alone = mixed_work();
    pool_resize(c, 5);
    ck_assert_double_eq(relative_error(mixed_work(), alone, 0), 0);
}

static hp_tensor image_work(void) {
    hp_ctx_set_seed(c, 4);
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(23, 5, 30, 21));
    hp_tensor w = hp_random_normal(c, HP_FLOAT32, HP_INTS(5, 5, 3, 3));
    hp_tensor_set_requires_grad(c, w, true);
    hp_tensor y = hp_batch_norm(c, hp_conv2d(c, x, w, NULL, NULL), NULL, NULL, NULL);
    y = hp_max_pool2d(c, hp_conv2d(c, y, w, NULL, NULL), 2, 2, NULL);
    hp_backward(c, hp_sum(c, y, NULL, 0, false));
    return hp_tensor_grad(c, w);
}

static hp_tensor wide_matmul(void) {
    hp_ctx_set_seed(c, 5);
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(280, 400));
    return hp_matmul(c, x, hp_random_normal(c, HP_FLOAT32, HP_INTS(400, 1100)));
}

TEST(images_and_matmuls_give_the_same_bits_on_any_number_of_threads) {
    pool_resize(c, 1);
    hp_tensor alone[] = {image_work(), wide_matmul()};
    for (int threads = 2; threads <= 6; threads += 2) {
        pool_resize(c, threads);
        ck_assert_double_eq(relative_error(image_work(), alone[0], 0), 0);
        ck_assert_double_eq(relative_error(wide_matmul(), alone[1], 0), 0);
    }
}

TEST(the_callers_floating_point_mode_is_neither_changed_nor_used) {
#ifdef __x86_64__
    const float_mode FLUSHING_TOWARD_ZERO = 0xFFC0;
    const float_mode STICKY_FLAGS = 0x3F;
#else
    const float_mode FLUSHING_TOWARD_ZERO = 7 << 22;
    const float_mode STICKY_FLAGS = 0;
#endif
    hp_tensor tiny = hp_full(c, 0x1p-100, HP_FLOAT32, HP_INTS(3 * POOL_GRAIN));
    float_mode before = float_mode_enter(FLUSHING_TOWARD_ZERO);
    hp_tensor subnormal = hp_mul(c, tiny, hp_number(c, 0x1p-40));
    hp_tensor restored = hp_mul(c, subnormal, hp_number(c, 0x1p40));
    float_mode after = float_mode_enter(before);
    ck_assert_uint_eq(after & ~STICKY_FLAGS, FLUSHING_TOWARD_ZERO);
    ck_assert_double_eq(relative_error(restored, tiny, 0), 0);
}

TEST(a_growing_arena_offers_a_few_pages_ahead_of_its_blocks_and_each_once) {
    enum { BLOCKS = 9 };
    arena grown = {0};
    ck_assert_ptr_null(arena_pages_ahead(&grown, 2));
    ck_assert(arena_grow(&grown, 1));
    char *last_end = NULL;
    for (int i = 0; i < BLOCKS; i++) {
        char *top = (char *)arena_allocate(&grown, 3 * MIB) + 3 * MIB;
        for (char *pages; (pages = arena_pages_ahead(&grown, 2)); last_end = pages + 2 * HUGE_PAGE)
            ck_assert((uintptr_t)pages % HUGE_PAGE == 0 && pages > top && pages >= last_end);
        ck_assert(last_end > top + HUGE_PAGE && last_end <= top + 5 * HUGE_PAGE);
    }
    arena_destroy(&grown);
}
