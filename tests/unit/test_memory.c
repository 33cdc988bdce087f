/* The allocator. */
#include "runtime/context.h"
#include "support/support.h"

TEST(live_blocks_never_overlap_and_all_memory_comes_back_whole) {
    enum { BLOCKS = 200 };
    char *blocks[BLOCKS] = {0};
    size_t sizes[BLOCKS];
    char *first = memory_allocate(c, MIB);
    memory_free(c, first);
    int64_t before = bytes_in_use();
    for (int round = 0; round < 5000; round++) {
        int i = (int)draw_below(BLOCKS);
        for (size_t at = 0; blocks[i] && at < sizes[i]; at += 31)
            if (blocks[i][at] != (char)i)
                ck_abort_msg("block %d was overwritten", i);
        memory_free(c, blocks[i]);
        sizes[i] = (size_t)draw_below((int64_t)1 << draw_below(17));
        blocks[i] = memset(memory_allocate(c, sizes[i]), i, sizes[i]);
        ck_assert_uint_eq((uintptr_t)blocks[i] % (sizes[i] > 2048 ? 64 : 16), 0);
    }
    for (int i = 0; i < BLOCKS; i++)
        memory_free(c, blocks[i]);
    ck_assert_int_eq(bytes_in_use(), before);
    ck_assert_ptr_eq(memory_allocate(c, 100 * MIB), first);
}

TEST(freed_neighbours_serve_a_larger_request) {
    char *a = memory_allocate(c, MIB);
    char *b = memory_allocate(c, MIB);
    memory_allocate(c, MIB);
    memory_free(c, a);
    memory_free(c, b);
    ck_assert_ptr_eq(memory_allocate(c, 2 * MIB), a);
}

TEST(an_impossible_size_is_an_error_that_gives_the_size) {
    hp_full(c, 0, HP_FLOAT32, HP_INTS(1LL << 25, 1LL << 25));
    EXPECT_ERROR(HP_ERROR_MEMORY, "out of memory: asked for 4.0 PiB");
    hp_full(c, 0, HP_FLOAT32, HP_INTS(1LL << 32, 1LL << 32));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "too large");
}

TEST(usage_reports_the_peak) {
    hp_drop(c, hp_full(c, 0, HP_FLOAT32, HP_INTS(1000000)));
    hp_memory_usage usage = {sizeof usage};
    hp_ctx_memory(c, &usage);
    ck_assert_int_lt(usage.bytes, 10000);
    ck_assert_int_ge(usage.peak_bytes, 4000000);
    ck_assert_int_lt(usage.peak_bytes, 4010000);
}
