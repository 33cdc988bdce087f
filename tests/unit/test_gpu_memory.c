/* A GPU's memory: the caching allocators, running out, and copies. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/gpu.h"

static void fill_with_pattern(unsigned char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        bytes[i] = (unsigned char)(i % 251);
}

/* Opens the device with an allocator that caches or not, whichever the caller's environment says.
 */
static gpu *open_with_caching(bool is_caching) {
    setenv("HP_DEVICE_CACHING", is_caching ? "1" : "0", true);
    return test_gpu();
}

/* To the host, a device with this looks as if it were far behind. */
static gpu_status never_done(gpu_stream *stream, gpu_marker *event, bool *is_done, failure *why) {
    (void)stream;
    (void)event;
    (void)why;
    *is_done = false;
    return GPU_OK;
}

static void make_slow(gpu *g) {
    static gpu_driver slow;
    slow = *g->driver;
    slow.event_query = never_done;
    g->driver = &slow;
}

TEST(copies_and_zeros_take_any_offset_and_run_in_order) {
    unsigned char expected[1000];
    fill_with_pattern(expected, sizeof expected);
    gpu *g = test_gpu();
    char *address = test_upload(expected, sizeof expected);
    gpu_copy(c, g, address + 501, address + 3, 400);
    memcpy(expected + 501, expected + 3, 400);
    gpu_zero(c, g, address + 7, 33);
    memset(expected + 7, 0, 33);
    gpu_zero(c, g, address + 512, 64);
    memset(expected + 512, 0, 64);
    char text[] = "abc";
    gpu_upload(c, g, address + 995, text, sizeof text);
    memcpy(expected + 995, text, sizeof text);
    memset(text, 0, sizeof text);
    ck_assert(gpu_upload(c, g, NULL, NULL, 0) && gpu_download(c, g, NULL, NULL, 0));
    ck_assert(gpu_copy(c, g, NULL, NULL, 0) && gpu_zero(c, g, NULL, 0));
    ck_assert_int_eq(g->counters.waits, 0);
    EXPECT_SAME_BYTES(address, expected, sizeof expected);

    hp_fail(c, HP_ERROR_JOB, "an error of another kind");
    ck_assert(gpu_upload(c, g, address, "xyz", 3) && gpu_download(c, g, text, address, 3));
    EXPECT_ERROR(HP_ERROR_JOB, "another kind");
    ck_assert_str_eq(text, "xyz");

    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert(write(ends[1], address, 1) < 0 && errno == EFAULT);
}

TEST(a_step_like_the_last_asks_the_driver_for_nothing) {
    static const size_t SIZES[] = {0, 1, 257, MIB, MIB + 1, 5 * MIB, 20 * MIB};
    gpu *g = open_with_caching(true);
    int64_t requests[3];
    for (size_t step = 0; step < COUNT_OF(requests); step++) {
        void *blocks[COUNT_OF(SIZES)];
        for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
            blocks[i] = gpu_allocate(c, g, SIZES[i]);
            ck_assert(blocks[i] && (uintptr_t)blocks[i] % GPU_ALIGNMENT == 0);
        }
        for (size_t i = 0; i < COUNT_OF(SIZES); i++)
            gpu_free(g, blocks[i]);
        requests[step] = g->memory.driver_requests;
    }
    ck_assert_int_eq(requests[2], requests[0]);
    ck_assert_int_eq(g->counters.waits, 0);
    ck_assert_int_eq(g->memory.bytes, 0);
    ck_assert_int_eq(g->memory.peak_bytes, 27 * MIB + (size_t)5 * GPU_ALIGNMENT);
    gpu_empty_cache(c, g);
    ck_assert_int_eq(g->memory.reserved_bytes, 0);
}

TEST(a_full_device_gives_up_its_cache_and_then_says_what_it_holds) {
    setenv("HP_DEVICE_MEMORY", "plenty", true);
    const device *refused;
    device_parse(c, test_device_name(), &refused);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "HP_DEVICE_MEMORY is \"plenty\"");

    setenv("HP_DEVICE_MEMORY", "32M", true);
    gpu *g = open_with_caching(true);
    gpu_free(g, gpu_allocate(c, g, 20 * MIB));
    void *large = gpu_allocate(c, g, 31 * MIB);
    ck_assert_ptr_nonnull(large);
    ck_assert_ptr_null(gpu_allocate(c, g, 2 * MIB));
    ck_assert_msg(strstr(hp_error(c), "HP_DEVICE_MEMORY allows 32"), "%s", hp_error(c));
    EXPECT_ERROR(HP_ERROR_MEMORY, "MiB more was asked for, with 31");
    ck_assert_ptr_null(gpu_allocate(c, g, SIZE_MAX));
    EXPECT_ERROR(HP_ERROR_MEMORY, g->device.name);
    ck_assert_ptr_null(gpu_allocate_pinned(c, g, SIZE_MAX));
    EXPECT_ERROR(HP_ERROR_MEMORY, "out of memory");

    gpu_free(g, large);
    ck_assert_ptr_nonnull(gpu_allocate(c, g, 32 * MIB - KIB));
    ck_assert_ptr_nonnull(gpu_allocate(c, g, KIB));
    ck_assert_int_eq(g->memory.bytes, 32 * MIB);
}

TEST(without_caching_the_driver_sees_each_block_as_it_is) {
    gpu *g = open_with_caching(false);
    int64_t requests = g->memory.driver_requests;
    void *first = gpu_allocate(c, g, 3);
    void *second = gpu_allocate(c, g, 0);
    ck_assert_int_eq(g->memory.driver_requests, requests + 2);
    ck_assert_int_eq(g->memory.reserved_bytes, 3 + 1);
    gpu_free(g, first);
    gpu_free(g, second);
    ck_assert_int_eq(g->memory.reserved_bytes, 0);
    ck_assert_int_eq(g->counters.waits, 0);
}

TEST(pinned_memory_is_used_again_only_when_its_copies_have_ended) {
    gpu *g = test_gpu();
    const gpu_driver *real = g->driver;
    gpu_empty_cache(c, g);
    make_slow(g);
    void *first = gpu_allocate_pinned(c, g, KIB);
    gpu_free_pinned(g, first);
    ck_assert_ptr_ne(gpu_allocate_pinned(c, g, KIB), first);
    g->driver = real;
    gpu_synchronize(c, g);
    ck_assert_ptr_eq(gpu_allocate_pinned(c, g, KIB), first);
}

TEST(uploads_wait_only_when_they_are_far_ahead_and_arrive_whole) {
    const size_t bytes = 65 * MIB; /* more than one piece */
    unsigned char *host = malloc(bytes);
    ck_assert_ptr_nonnull(host);
    fill_with_pattern(host, bytes);
    gpu *g = test_gpu();
    const gpu_driver *real = g->driver;
    void *address = gpu_allocate(c, g, bytes);
    make_slow(g);
    gpu_free_pinned(g, gpu_allocate_pinned(c, g, 300 * MIB)); /* which is no upload's */
    for (int i = 0; i < 3; i++)
        gpu_upload(c, g, address, host, bytes);
    ck_assert_int_eq(g->counters.waits, 0);
    gpu_upload(c, g, address, host, bytes);
    ck_assert_int_gt(g->counters.waits, 0);
    g->driver = real;
    EXPECT_SAME_BYTES(address, host, bytes);
    free(host);
}
