/* The parts of client/device that need no device: the pool of blocks, the kernels' sources, and the
 * files of the kernel cache. */
#include <stdlib.h>
#include <unistd.h>

#include "device/block_pool.h"
#include "device/device.h"
#include "device/kernel_cache.h"
#include "device/sources.h"
#include "support/support.h"

static void add_segment(block_pool *blocks, char *segment, size_t bytes) {
    ck_assert(block_pool_reserve(blocks));
    block_pool_add_segment(blocks, segment, bytes);
}

static char *take(block_pool *blocks, size_t bytes) {
    ck_assert(block_pool_reserve(blocks));
    return block_pool_take(blocks, bytes);
}

TEST(a_pool_takes_the_smallest_gap_and_never_joins_two_segments) {
    static char memory[300];
    block_pool blocks = {0};
    add_segment(&blocks, memory, 200);
    add_segment(&blocks, memory + 200, 100);
    ck_assert_ptr_eq(take(&blocks, 60), memory + 200);
    ck_assert_ptr_eq(take(&blocks, 60), memory);
    ck_assert_ptr_eq(take(&blocks, 40), memory + 260);
    ck_assert_uint_eq(block_pool_put(&blocks, memory + 1), 0);
    ck_assert_uint_eq(block_pool_put(&blocks, memory), 60);
    ck_assert_uint_eq(block_pool_put(&blocks, memory + 200), 60);
    ck_assert_ptr_null(take(&blocks, 201));

    pool_block idle;
    ck_assert(block_pool_remove_idle_segment(&blocks, &idle));
    ck_assert(idle.address == memory && idle.bytes == 200);
    ck_assert(!block_pool_remove_idle_segment(&blocks, &idle));
    block_pool_destroy(&blocks);
}

TEST(blocks_never_overlap_and_join_into_whole_segments_again) {
    enum { SEGMENTS = 4, SEGMENT_BYTES = 1000, SLOTS = 100 };
    static char owners[SEGMENTS * SEGMENT_BYTES];
    char *held[SLOTS] = {0};
    block_pool blocks = {0};
    for (size_t i = 0; i < SEGMENTS; i++)
        add_segment(&blocks, owners + i * SEGMENT_BYTES, SEGMENT_BYTES);
    for (int round = 0; round < 5000; round++) {
        int64_t slot = draw_below(SLOTS);
        size_t bytes = 1 + (size_t)draw_below(120);
        if (held[slot]) {
            memset(held[slot], 0, block_pool_put(&blocks, held[slot]));
            held[slot] = NULL;
            continue;
        }
        held[slot] = take(&blocks, bytes);
        if (held[slot]) {
            ck_assert_ptr_null(memchr(held[slot], 1, bytes));
            memset(held[slot], 1, bytes);
        }
    }
    block_pool_put_all(&blocks);
    for (int i = 0; i < SEGMENTS; i++)
        ck_assert_ptr_nonnull(take(&blocks, SEGMENT_BYTES));
    ck_assert_ptr_null(take(&blocks, 1));
    block_pool_destroy(&blocks);
}

TEST(a_source_has_every_combination_of_each_line_of_variants) {
    static const char *const EXPECTED[] = {"A=0 B=x", "A=10 B=x", "A=0 B=yy", "A=10 B=yy",
                                           "A=2 ALONE"};
    const gpu_source source = {
        .path = "a.cl", .text = "/* VARIANTS: A=0|10 B=x|yy\n * VARIANTS: A=2 ALONE */\nint i;\n"};
    phrase variant;
    for (int i = 0; i < (int)COUNT_OF(EXPECTED); i++) {
        ck_assert(gpu_source_variant(&source, i, &variant));
        ck_assert_str_eq(variant.text, EXPECTED[i]);
    }
    ck_assert(!gpu_source_variant(&source, COUNT_OF(EXPECTED), &variant));

    failure why;
    char *text = gpu_source_expand(&source, "A=10 B=yy", &why);
    ck_assert_ptr_nonnull(strstr(text, "#define A 10\n#define B yy\n"));
    free(text);
    ck_assert_ptr_null(gpu_source_expand(&source, "A=2 B=x", &why));
    ck_assert_str_eq(why.text, "a.cl does not declare the variant \"A=2 B=x\"");
}

TEST(every_embedded_source_expands_to_a_text_without_includes) {
    int expanded = 0;
    for (const gpu_source *source = gpu_sources; source->path; source++) {
        ck_assert_ptr_eq(gpu_source_find(source->path), source);
        phrase variant;
        failure why;
        if (!gpu_source_has_kernels(source) || !gpu_source_variant(source, 0, &variant))
            continue;
        char *text = gpu_source_expand(source, variant.text, &why);
        ck_assert_msg(text && !strstr(text, "\n#include"), "%s", source->path);
        free(text);
        expanded++;
    }
    ck_assert_int_gt(expanded, 0);
    ck_assert(!gpu_source_has_kernels(gpu_source_find("device/dialect.cl")));
    ck_assert_ptr_null(gpu_source_find("device/dialect"));
}

TEST(a_cached_kernel_is_named_after_its_compiler_and_its_text) {
    setenv("HP_CACHE_DIR", "/cache", true);
    file_path path = kernel_cache_path("compiler 1", "text");
    ck_assert(strncmp(path.text, "/cache/kernels/", strlen("/cache/kernels/")) == 0);
    ck_assert(strcmp(path.text, kernel_cache_path("compiler 1", "text").text) == 0);
    ck_assert(strcmp(path.text, kernel_cache_path("compiler 2", "text").text) != 0);
    ck_assert(strcmp(path.text, kernel_cache_path("compiler 1", "test").text) != 0);
}

TEST(a_cached_kernel_is_read_only_if_it_is_whole) {
    char code[] = "some machine code";
    phrase path = temporary_file("", 0);
    gpu_binary found = {0};
    ck_assert(!kernel_cache_read(path.text, &found));
    file_path cached = path_format("/tmp/hp-kernel-%d", getpid());
    kernel_cache_write(cached.text, (gpu_binary){.data = code, .bytes = sizeof code});
    ck_assert(kernel_cache_read(cached.text, &found));
    ck_assert_uint_eq(found.bytes, sizeof code);
    ck_assert_str_eq(found.data, code);
    free(found.data);

    ck_assert_int_eq(truncate(cached.text, sizeof code + 7), 0);
    ck_assert(!kernel_cache_read(cached.text, &found));
    unlink(cached.text);
    ck_assert(!kernel_cache_read(cached.text, &found));
}

TEST(a_malformed_name_opens_no_device) {
    static const char *const NAMES[] = {"",          "opencl:", "opencl:-1",
                                        "opencl:+1", "opencl0", "opencl:1x",
                                        "opencl: 0", "cpu:0",   "opencl:4294967296"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        const device *found;
        ck_assert_msg(!device_parse(c, NAMES[i], &found), "%s", NAMES[i]);
        ck_assert_ptr_eq(found, &cpu_device);
        EXPECT_ERROR(HP_ERROR_ARGUMENT, "there is no device");
    }
}
