/* Kernels on a GPU: the dialect, launches, and the cache of compiled sources. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/files/file.h"
#include "common/half.h"
#include "device/opencl/stream.h"
#include "support/gpu.h"

static const gpu_kernel SCALE = {
    .source = "scale.cl",
    .name = "scale",
    .text = "KERNEL(256) scale(BUFFER(out), READ_ONLY(x), float factor, int64_t count) {\n"
            "    BIND(float, out);\n"
            "    BIND(const float, x);\n"
            "    int64_t i = (int64_t)block_x() * 256 + thread_index();\n"
            "    if (i < count)\n"
            "        out[i] = x ? x[i] * factor : factor;\n"
            "}\n"};

static bool scale(float *out, const float *x, float factor, int64_t count) {
    return gpu_launch(
        c, &SCALE, gpu_grid_for(count, 256), 256,
        GPU_ARGUMENTS(gpu_buffer(out), gpu_buffer(x), gpu_f32(factor), gpu_i64(count)));
}

TEST(a_kernel_takes_addresses_inside_allocations_and_null) {
    enum { COUNT = 1000 };
    float x[COUNT];
    float expected[COUNT];
    for (int i = 0; i < COUNT; i++) {
        x[i] = (float)i;
        expected[i] = i < 3 ? 7 : i < COUNT - 5 ? (float)(i + 2) * 0.1F : NAN;
    }
    gpu_make_current(c, test_gpu());
    float *input = test_upload(x, sizeof x);
    float *out = test_device_memory(sizeof x);
    scale(out, NULL, 7, 3);
    scale(out + 3, input + 5, 0.1F, COUNT - 8);
    ck_assert_int_eq(test_gpu()->counters.waits, 0);
    EXPECT_SAME_FLOATS(out, expected, COUNT);
    ck_assert_int_eq(test_gpu()->counters.waits, 1);
}

TEST(a_launch_that_cannot_work_is_an_error_and_leaves_the_device_working) {
    float *out = test_device_memory(sizeof *out);
    scale(out, NULL, 1, 1);
    EXPECT_ERROR(HP_ERROR_STATE, "no GPU is current for the kernel scale");
    gpu_make_current(c, test_gpu());
    gpu_launch(c, &SCALE, gpu_grid_of(1, 65536, 1), 256, NULL, 0);
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "too large for the kernel scale");
    gpu_launch(c, &(gpu_kernel){.source = "absent.cl", .name = "f"}, gpu_grid_for(1, 1), 1, NULL,
               0);
    EXPECT_ERROR(HP_ERROR_STATE, "absent.cl is not embedded");
    const gpu_kernel broken = {
        .source = "broken.cl", .name = "f", .text = "\n#include \"absent.h\"\n"};
    gpu_launch(c, &broken, gpu_grid_for(1, 1), 1, NULL, 0);
    EXPECT_ERROR(HP_ERROR_STATE, "absent.h is not embedded");
    const gpu_kernel misnamed = {.source = SCALE.source, .name = "scael", .text = SCALE.text};
    gpu_launch(c, &misnamed, gpu_grid_for(1, 1), 1, NULL, 0);
    EXPECT_ERROR(HP_ERROR_STATE, "scael");
    if (test_gpu()->driver == &opencl_driver) { /* CUDA checks no arguments */
        scale(out, (const float[]){1}, 1, 1);
        EXPECT_ERROR(HP_ERROR_STATE,
                     "is no address on this device in arguments[1], at the kernel scale");
        gpu_launch(c, &SCALE, gpu_grid_for(1, 1), 256, GPU_ARGUMENTS(gpu_buffer(out)));
        EXPECT_ERROR(HP_ERROR_STATE, "do not match the parameters");
    }
    ck_assert(scale(NULL, NULL, 1, 0));
    scale(out, NULL, 5, 1);
    EXPECT_SAME_FLOATS(out, (const float[]){5}, 1);
}

/* Each block turns its threads' numbers round in shared memory, and adds them up. The included file
 * is the dialect, whose types would be defined twice if it came again. */
static const char DIALECT_TEXT[] =
    "/* VARIANTS: FACTOR=1|3 */\n"
    "#include <stdint.h>\n"
    "#include \"device/dialect.cl\"\n"
    "#ifndef HP_GPU\n"
    "#include \"runtime/context.h\"\n"
    "#endif\n"
    "typedef struct addends { int32_t narrow; int64_t wide; } addends;\n"
    "KERNEL(32) reverse(BUFFER(out), BUFFER(total), addends a) {\n"
    "    BIND(int64_t, out);\n"
    "    BIND(int32_t, total);\n"
    "    SHARED int32_t numbers[32];\n"
    "    int first = ((block_z() * grid_y() + block_y()) * grid_x() + block_x()) * 32;\n"
    "    numbers[thread_index()] = first + thread_index();\n"
    "    sync_threads();\n"
    "    out[first + thread_index()] = numbers[31 - thread_index()] * FACTOR + a.narrow + a.wide;\n"
    "    atomicAdd(total, numbers[thread_index()]);\n"
    "}\n"
    "KERNEL(64) convert(BUFFER(wide), BUFFER(narrow), READ_ONLY(x)) {\n"
    "    BIND(float, wide);\n"
    "    BIND(uint16_t, narrow);\n"
    "    BIND(const float, x);\n"
    "    int i = block_x() * 64 + thread_index();\n"
    "    wide[2 * i] = float16_to_float((uint16_t)i);\n"
    "    wide[2 * i + 1] = bfloat16_to_float((uint16_t)i);\n"
    "    narrow[2 * i] = float16_from_float(x[i]);\n"
    "    narrow[2 * i + 1] = bfloat16_from_float(x[i]);\n"
    "}\n";

static gpu_kernel dialect_kernel(const char *name) {
    return (gpu_kernel){
        .source = "dialect_test.cl", .name = name, .variant = "FACTOR=3", .text = DIALECT_TEXT};
}

TEST(the_dialect_has_grids_shared_memory_atomics_structs_and_variants) {
    enum { COUNT = 2 * 3 * 4 * 32 };
    const struct {
        int32_t narrow;
        int64_t wide;
    } addends = {.narrow = -1, .wide = (int64_t)1 << 40};
    int64_t expected[COUNT];
    for (int64_t i = 0; i < COUNT; i++)
        expected[i] = (i ^ 31) * 3 - 1 + ((int64_t)1 << 40);
    gpu_make_current(c, test_gpu());
    void *out = test_device_memory(sizeof expected);
    void *total = test_upload(&(int32_t){0}, sizeof(int32_t));
    const gpu_kernel reverse = dialect_kernel("reverse");
    gpu_launch(c, &reverse, gpu_grid_of(2, 3, 4), 32,
               GPU_ARGUMENTS(gpu_buffer(out), gpu_buffer(total), GPU_STRUCT_OF(addends)));
    EXPECT_SAME_BYTES(out, expected, sizeof expected);
    EXPECT_SAME_BYTES(total, &(int32_t){COUNT * (COUNT - 1) / 2}, sizeof(int32_t));
}

TEST(the_dialect_converts_16_bit_floats_as_the_host_does) {
    enum { COUNT = 1 << 16 };
    /* Ties of either format, and their neighbours. */
    static const uint32_t LOW_BITS[] = {0, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x8000, 0x8001};
    static float x[COUNT];
    static float wide[COUNT][2];
    static uint16_t narrow[COUNT][2];
    for (uint32_t i = 0; i < COUNT; i++) {
        x[i] = float_from_bits(i << 16 | LOW_BITS[i % COUNT_OF(LOW_BITS)]);
        wide[i][0] = float16_to_float((uint16_t)i);
        wide[i][1] = bfloat16_to_float((uint16_t)i);
        narrow[i][0] = float16_from_float(x[i]);
        narrow[i][1] = bfloat16_from_float(x[i]);
    }
    gpu_make_current(c, test_gpu());
    void *widened = test_device_memory(sizeof wide);
    void *narrowed = test_device_memory(sizeof narrow);
    void *input = test_upload(x, sizeof x);
    const gpu_kernel convert = dialect_kernel("convert");
    gpu_launch(c, &convert, gpu_grid_for(COUNT, 64), 64,
               GPU_ARGUMENTS(gpu_buffer(widened), gpu_buffer(narrowed), gpu_buffer(input)));
    EXPECT_SAME_FLOATS(widened, (const float *)wide, (int64_t)2 * COUNT);
    EXPECT_SAME_BYTES(narrowed, narrow, sizeof narrow);
}

/* Runs a kernel on the device opened anew, with a cache in `folder`. Gives the counters. */
static gpu_counters run_with_cache(const char *folder) {
    gpu_close_all(c);
    setenv("HP_CACHE_DIR", "/dev/null", true); /* keeps the self-test out of the folder */
    gpu *g = test_gpu();
    setenv("HP_CACHE_DIR", folder, true);
    if (g->driver == &opencl_driver)
        opencl_stream_of(g->stream)->keeps_own_cache = false;
    gpu_make_current(c, g);
    float *out = test_device_memory(sizeof *out);
    scale(out, NULL, 2, 1);
    scale(out, NULL, 3, 1);
    EXPECT_SAME_FLOATS(out, (const float[]){3}, 1);
    return g->counters;
}

TEST(a_source_is_compiled_once_and_again_if_its_cached_file_is_damaged) {
    char folder[] = "/tmp/hp-cache-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(folder));
    ck_assert_int_eq(run_with_cache(folder).modules_built, 1);
    gpu_counters warm = run_with_cache(folder);
    ck_assert(warm.modules_built == 0 && warm.modules_from_cache == 1);

    file_path kernels = path_in(folder, "kernels");
    folder_listing files;
    failure why;
    ck_assert(folder_list(kernels.text, &files, &why) && files.count == 1);
    file_path cached = path_in(kernels.text, folder_listing_at(&files, 0));
    folder_listing_free(&files);
    ck_assert_int_eq(truncate(cached.text, 100), 0);
    ck_assert_int_eq(run_with_cache(folder).modules_built, 1);
    ck_assert(unlink(cached.text) == 0 && rmdir(kernels.text) == 0 && rmdir(folder) == 0);
}

static void ignore_signal(int number) {
    (void)number;
}

/* SIGUSR2 would end the process, if one of the driver's threads could take it. */
TEST(a_driver_neither_handles_nor_takes_the_programs_signals) {
    ck_assert(signal(SIGTERM, ignore_signal) != SIG_ERR);
    gpu_make_current(c, test_gpu());
    scale(test_device_memory(sizeof(float)), NULL, 1, 1);
    gpu_synchronize(c, test_gpu());
    ck_assert(signal(SIGTERM, SIG_DFL) == ignore_signal);
    ck_assert(signal(SIGUSR1, SIG_DFL) == SIG_DFL);

    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &awaited, NULL);
    kill(getpid(), SIGUSR2);
    ck_assert_int_eq(sigwaitinfo(&awaited, NULL), SIGUSR2);
}
