/* GPUs that are absent, inexact or lost. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/files/file.h"
#include "common/float_mode.h"
#include "support/gpu.h"

/* Mistakes that a compiler might make, as changes to the text of the self-test. */
static const struct {
    const char *exact;
    const char *inexact;
    const char *complaint;
} MISTAKES[] = {
    {"= fabsf(a) * b + c;", "= fmaf(fabsf(a), b, c);", "exactly: |a| * b + c gave"},
    {"= a / b;", "= fabsf(b) > 0x1p-9F && fabsf(b) < 0x1p9F ? a * (1 / b) : a / b;",
     "exactly: a / b gave"},
    {"= a * b;", "= fabsf(a * b) < FLT_MIN ? a * b * 0 : a * b;", "exactly: a * b gave"},
};

static const gpu_driver *real_driver;
static size_t mistake;

static phrase name_bad_compiler(gpu_stream *stream) {
    return phrase_format("mistake %zu of %s", mistake, real_driver->compiler(stream).text);
}

static gpu_status build_badly(gpu_stream *stream, const char *name, const char *text,
                              gpu_module **out, gpu_binary *binary, failure *why) {
    const char *place = strstr(text, MISTAKES[mistake].exact);
    ck_assert_ptr_nonnull(place);
    char *changed = NULL;
    ck_assert_int_gt(asprintf(&changed, "%.*s%s%s", (int)(place - text), text,
                              MISTAKES[mistake].inexact, place + strlen(MISTAKES[mistake].exact)),
                     0);
    gpu_status status = real_driver->build(stream, name, changed, out, binary, why);
    free(changed);
    return status;
}

TEST(a_device_that_fuses_approximates_or_flushes_is_refused) {
    gpu *g = test_gpu();
    real_driver = g->driver;
    gpu_driver bad = *real_driver;
    bad.compiler = name_bad_compiler;
    bad.build = build_badly;
    for (mistake = 0; mistake < COUNT_OF(MISTAKES); mistake++) {
        ck_assert_ptr_null(gpu_open(c, &bad, g->index));
        EXPECT_ERROR(HP_ERROR_DEVICE, MISTAKES[mistake].complaint);
    }
    ck_assert_ptr_null(g->next);
}

TEST(a_device_opens_once_whatever_float_mode_the_program_has_set) {
#if defined(__x86_64__)
    const float_mode flushing = FLOAT_MODE_IEEE | 0x8040;
#else
    const float_mode flushing = 1 << 24;
#endif
    float_mode before = float_mode_enter(flushing);
    gpu *g = test_gpu();
    float_mode_set(before);
    const device *found;
    ck_assert(device_parse(c, g->device.name, &found));
    ck_assert_ptr_eq(found, &g->device);

    ck_assert(!device_parse(c, phrase_format("%s:999", g->driver->name).text, &found));
    EXPECT_ERROR(HP_ERROR_DEVICE, ":999: this host has ");
}

static const gpu *full_gpu;

static gpu_status find_unless_full(gpu_stream *stream, gpu_module *module, const char *name,
                                   gpu_function **out, failure *why) {
    if (full_gpu->memory.reserved_bytes < (int64_t)(8 * MIB))
        return real_driver->find(stream, module, name, out, why);
    failure_format(why, "there is no room for code");
    return GPU_OUT_OF_MEMORY;
}

TEST(cached_memory_makes_way_for_a_new_kernel) {
    static const gpu_kernel ONE = {.source = "one.cl",
                                   .name = "one",
                                   .text =
                                       "KERNEL(1) one(BUFFER(x)) { BIND(float, x); x[0] = 1; }\n"};
    static gpu_driver full;
    gpu *g = test_gpu();
    void *x = test_device_memory(sizeof(float));
    void *large = gpu_allocate(c, g, 8 * MIB);
    real_driver = g->driver;
    full = *real_driver;
    full.find = find_unless_full;
    g->driver = &full;
    full_gpu = g;
    gpu_make_current(c, g);
    ck_assert(!gpu_launch(c, &ONE, gpu_grid_of(1, 1, 1), 1, GPU_ARGUMENTS(gpu_buffer(x))));
    EXPECT_ERROR(HP_ERROR_MEMORY, "no room for code");

    gpu_free(g, large);
    ck_assert(gpu_launch(c, &ONE, gpu_grid_of(1, 1, 1), 1, GPU_ARGUMENTS(gpu_buffer(x))));
    g->driver = real_driver;
    EXPECT_SAME_FLOATS(x, (float[]){1}, 1);
}

static void *wait_in_background(void *event) {
    static failure why;
    return gpu_event_wait_in_background(event, &why) ? NULL : why.text;
}

/* What another thread's wait says; NULL if it succeeds. */
static const char *wait_on_another_thread(gpu_event *event) {
    pthread_t thread;
    void *complaint = NULL;
    ck_assert_int_eq(pthread_create(&thread, NULL, wait_in_background, event), 0);
    pthread_join(thread, &complaint);
    return complaint;
}

static gpu_status fall_off_the_bus(gpu_stream *stream, gpu_marker *event, failure *why) {
    real_driver->event_wait(stream, event, why);
    failure_format(why, "it fell off the bus");
    return GPU_LOST;
}

TEST(another_thread_can_wait_for_a_download_and_find_the_device_lost) {
    gpu *g = test_gpu();
    char *pinned = gpu_allocate_pinned(c, g, 4);
    void *address = test_upload("abc", 4);
    gpu_event event = {0};
    ck_assert(gpu_event_is_done(&event));
    gpu_download_async(c, g, pinned, address, 4);
    gpu_event_record(c, g, &event);
    ck_assert_ptr_null(wait_on_another_thread(&event));
    ck_assert(gpu_event_is_done(&event));
    ck_assert_str_eq(pinned, "abc");
    ck_assert_int_eq(g->counters.waits, 0);
    ck_assert_ptr_null(gpu_find_lost(c));

    static gpu_driver failing;
    real_driver = g->driver;
    failing = *real_driver;
    failing.event_wait = fall_off_the_bus;
    g->driver = &failing;
    gpu_event_record(c, g, &event);
    const char *complaint = wait_on_another_thread(&event);
    ck_assert(complaint && strstr(complaint, "is lost: it fell off the bus"));
    gpu_event_free(&event);
    ck_assert_ptr_eq(gpu_find_lost(c), g);
    ck_assert(!gpu_zero(c, g, address, 4));
    EXPECT_ERROR(HP_ERROR_DEVICE, "is lost: it fell off the bus");
}

TEST(a_fault_file_loses_the_device_for_good_and_hides_it_while_it_exists) {
    file_path fault = path_format("/tmp/hp-fault-%d", getpid());
    setenv("HP_DEVICE_FAULT_FILE", fault.text, true);
    gpu *g = test_gpu();
    void *address = test_upload("abc", 4);
    void *pinned = gpu_allocate_pinned(c, g, 4);
    ck_assert(gpu_synchronize(c, g));

    failure why;
    ck_assert(file_write(fault.text, "", 0, &why));
    char text[4];
    ck_assert(!gpu_download(c, g, text, address, sizeof text));
    EXPECT_ERROR(HP_ERROR_DEVICE, "is lost");
    unlink(fault.text);
    ck_assert_ptr_null(gpu_allocate(c, g, 1));
    EXPECT_ERROR(HP_ERROR_DEVICE, "is lost");
    gpu_free(g, address);
    gpu_free_pinned(g, pinned);
    ck_assert_int_eq(g->memory.bytes, 0);
    gpu_close_all(c);

    ck_assert(file_write(fault.text, "", 0, &why));
    const device *found;
    device_parse(c, test_device_name(), &found);
    unlink(fault.text);
    EXPECT_ERROR(HP_ERROR_DEVICE, "cannot open");
    ck_assert(!gpu_is_lost(test_gpu()));
}

/* A driver's threads do not survive a fork, so a child that waited for them would hang. */
TEST(a_forked_child_can_destroy_the_context_and_is_refused_the_device) {
    void *address = test_upload("abc", 4);
    pid_t child = fork();
    if (child == 0) {
        hp_ctx_destroy(c);
        hp_ctx_create(NULL, &c);
        const device *found;
        device_parse(c, test_device_name(), &found);
        _exit(hp_check(c) == HP_ERROR_DEVICE ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    EXPECT_SAME_BYTES(address, "abc", 4);
}
