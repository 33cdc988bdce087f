/* The CUDA driver on the mock of NVIDIA's libraries, which aborts at a wrong call or a leak. Each
 * test has a process of its own, so it may set the mock's variables before the driver starts. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/cuda/toolkit.h"
#include "device/launch.h"
#include "support/gpu.h"
#include "support/scratch_folder.h"
#include "support/support.h"

enum { THREADS = 4, COUNT = 2 * THREADS };

typedef struct line_terms {
    float slope;
    int64_t offset;
} line_terms;

/* Each block reverses its part of x, and gives slope * x + offset + shift + its number * step. */
static const gpu_kernel REVERSE = {
    .source = "reverse.cl",
    .name = "reverse",
    .text = "typedef struct line_terms { float slope; int64_t offset; } line_terms;\n"
            "KERNEL(4) reverse(BUFFER(out), int32_t shift, READ_ONLY(x), line_terms terms,\n"
            "                  float step) {\n"
            "    BIND(float, out);\n"
            "    BIND(const float, x);\n"
            "    SHARED float part[4];\n"
            "    int first = 4 * block_z();\n"
            "    part[3 - thread_index()] = x[first + thread_index()];\n"
            "    sync_threads();\n"
            "    out[first + thread_index()] = terms.slope * part[thread_index()] +\n"
            "                                  (terms.offset + shift) + block_z() * step;\n"
            "}\n"};

static const float VALUES[COUNT] = {0, 1, 2, 3, 4, 5, 6, 7};

static void expect_a_kernel_to_run(void) {
    gpu_make_current(c, test_gpu());
    void *x = test_upload(VALUES, sizeof VALUES);
    void *out = test_device_memory(sizeof VALUES);
    line_terms terms = {.slope = 2, .offset = 30};
    gpu_launch(c, &REVERSE, gpu_grid_of(1, 1, 2), THREADS,
               GPU_ARGUMENTS(gpu_buffer(out), gpu_i32(-20), gpu_buffer(x), GPU_STRUCT_OF(terms),
                             gpu_f32(100)));
    static const float EXPECTED[COUNT] = {16, 14, 12, 10, 124, 122, 120, 118};
    EXPECT_SAME_FLOATS(out, EXPECTED, COUNT);
}

TEST(a_kernel_gets_every_kind_of_argument_and_is_cached) {
    expect_a_kernel_to_run();
    hp_ctx_destroy(c);
    hp_ctx_create(NULL, &c);
    expect_a_kernel_to_run();
    ck_assert_int_eq(test_gpu()->counters.modules_from_cache, 1);
    ck_assert_int_eq(test_gpu()->counters.modules_built, 0);
}

TEST(a_gpu_that_is_newer_than_nvrtc_gets_ptx) {
    setenv("MOCK_CUDA_ARCHITECTURE", "120", 1);
    gpu *g = test_gpu();
    ck_assert(strstr(g->driver->compiler(g->stream).text, "compute_90"));
}

TEST(each_gpu_is_described_and_has_a_context_of_its_own) {
    gpu *second = gpu_open(c, &cuda_driver, 1);
    EXPECT_OK();
    ck_assert_str_eq(second->device.name, "cuda:1");
    ck_assert_str_eq(second->properties.model.text, "Mock GPU 1");
    ck_assert_int_eq(second->properties.memory_bytes, (int64_t)8 << 30);
    ck_assert_int_eq(second->properties.multiprocessors, 4);

    gpu *first = gpu_open(c, &cuda_driver, 0);
    setenv("MOCK_CUDA_FAULT", "cuEventSynchronize=700", 1);
    gpu_synchronize(c, first);
    EXPECT_ERROR(HP_ERROR_DEVICE, "cuda:0 is lost");
    unsetenv("MOCK_CUDA_FAULT");
    ck_assert(gpu_synchronize(c, second));

    gpu_open(c, &cuda_driver, 2);
    EXPECT_ERROR(HP_ERROR_DEVICE, "this host has 2 cuda devices");
}

TEST(a_run_has_room_in_what_is_free_and_what_it_holds) {
    const int64_t gib = 1 << 30;
    hp_ctx_destroy(c);
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), .device = "cuda:0"}, &c);
    hp_job_join(c, NULL);
    test_device_memory(64 * MIB);
    setenv("MOCK_CUDA_TAKEN", phrase_format("%lld", 3LL * gib).text, 1);
    hp_memory_room room = {sizeof room};
    hp_training_find_device_room(c, 6 * gib, 0, &room);
    EXPECT_OK();
    ck_assert_int_eq(room.limit, 5 * gib);
    ck_assert_str_eq(room.name, "the GPU's free memory");
}

TEST(copies_and_fills_run_in_order) {
    gpu *g = test_gpu();
    float *x = test_upload(VALUES, sizeof VALUES);
    gpu_zero(c, g, x + 1, 2 * sizeof(float));
    gpu_copy(c, g, x + 5, x + 2, 2 * sizeof(float));
    static const float EXPECTED[COUNT] = {0, 0, 0, 3, 4, 0, 3, 7};
    EXPECT_SAME_FLOATS(x, EXPECTED, COUNT);
}

static void *wait_for(void *event) {
    failure why;
    return gpu_event_wait_in_background(event, &why) ? event : NULL;
}

TEST(a_thread_that_has_never_used_cuda_waits_for_a_download) {
    gpu *g = test_gpu();
    float *pinned = gpu_allocate_pinned(c, g, sizeof VALUES);
    gpu_download_async(c, g, pinned, test_upload(VALUES, sizeof VALUES), sizeof VALUES);
    gpu_event event = {0};
    gpu_event_record(c, g, &event);
    ck_assert(!gpu_event_is_done(&event));

    pthread_t thread;
    void *outcome;
    ck_assert_int_eq(pthread_create(&thread, NULL, wait_for, &event), 0);
    pthread_join(thread, &outcome);
    ck_assert_ptr_nonnull(outcome);
    ck_assert_mem_eq(pinned, VALUES, sizeof VALUES);
    ck_assert(gpu_event_is_done(&event));
    gpu_event_free(&event);
    gpu_free_pinned(g, pinned);
}

TEST(a_full_device_and_a_bad_kernel_leave_the_device_working) {
    gpu *g = test_gpu();
    gpu_make_current(c, g);
    setenv("MOCK_CUDA_FAULT", "cuMemAlloc_v2=2", 1);
    gpu_allocate(c, g, 1024 * MIB);
    EXPECT_ERROR(HP_ERROR_MEMORY, "cuda:0");
    unsetenv("MOCK_CUDA_FAULT");

    gpu_kernel wrong = {
        .source = "wrong.cl", .name = "wrong", .text = "KERNEL(4) wrong() { oops; }"};
    gpu_launch(c, &wrong, gpu_grid_of(1, 1, 1), THREADS, NULL, 0);
    ck_assert_msg(strstr(hp_error(c), "oops"), "%s", hp_error(c));
    EXPECT_ERROR(HP_ERROR_STATE, "cannot compile wrong.cl");

    wrong = REVERSE;
    wrong.name = "absent";
    gpu_launch(c, &wrong, gpu_grid_of(1, 1, 1), THREADS, NULL, 0);
    EXPECT_ERROR(HP_ERROR_STATE, "cannot find the kernel absent");
    expect_a_kernel_to_run();
}

TEST(a_fault_on_the_device_loses_it_for_good) {
    gpu *g = test_gpu();
    void *x = test_device_memory(sizeof VALUES);
    setenv("MOCK_CUDA_FAULT", "cuMemsetD8Async=700", 1);
    gpu_zero(c, g, x, sizeof VALUES);
    EXPECT_ERROR(HP_ERROR_DEVICE, "CUDA_ERROR_ILLEGAL_ADDRESS");
    unsetenv("MOCK_CUDA_FAULT");
    gpu_synchronize(c, g);
    EXPECT_ERROR(HP_ERROR_DEVICE, "cuda:0 is lost");
}

static const struct {
    const char *variable;
    const char *value;
    const char *message;
} REFUSALS[] = {
    {"MOCK_CUDA_FAULT", "cuInit=100", "this host has 0 cuda devices"},
    {"MOCK_CUDA_FAULT", "cuInit=803", "CUDA cannot start: error 803"},
    {"MOCK_CUDA_FAULT", "cuDevicePrimaryCtxRetain=2", "CUDA_ERROR_OUT_OF_MEMORY"},
    {"MOCK_CUDA_FAULT", "cuStreamCreate=2", "cannot open the device"},
    {"MOCK_CUDA_VERSION", "11080", "driver is for CUDA 11.8; update it"},
    {"MOCK_CUDA_ARCHITECTURE", "35", "a GPU as old as sm_35"},
};

static int count_refusals(void) {
    return COUNT_OF(REFUSALS);
}

TEST_EACH(a_gpu_that_cannot_be_opened_says_why, count_refusals) {
    setenv(REFUSALS[_i].variable, REFUSALS[_i].value, 1);
    gpu_open(c, &cuda_driver, 0);
    EXPECT_ERROR(HP_ERROR_DEVICE, REFUSALS[_i].message);
}

TEST(a_library_is_found_among_the_wheels_of_a_python_on_the_path) {
    static const char SONAME[] = "libonly-in-a-wheel.so.13";
    make_folder();
    phrase command = phrase_format("cd %s && w=lib/python3.12/site-packages/nvidia/cu13/lib && "
                                   "mkdir -p bin $w && ln -s \"$CUDA_HOME/lib/libcuda.so.1\" $w/%s",
                                   folder, SONAME);
    ck_assert_int_eq(system(command.text), 0);
    ck_assert_ptr_null(toolkit_open(SONAME));

    phrase usual = phrase_format("%s", getenv("PATH"));
    ck_assert_int_eq(chdir(folder), 0);
    setenv("PATH", "bin", 1);
    ck_assert_ptr_null(toolkit_open(SONAME));
    setenv("PATH", phrase_format("/nowhere::%s/bin:%s", folder, usual.text).text, 1);
    ck_assert_ptr_nonnull(toolkit_open(SONAME));
}
