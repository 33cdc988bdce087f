/* Opens the device under test, and compares its memory with the host's. */
#include "support/gpu.h"

#include <stdlib.h>

#include "common/half.h"
#include "runtime/environment.h"

const char *test_device_name(void) {
    const char *name = environment_text("HP_TEST_DEVICE");
    return name ? name : "opencl";
}

gpu *test_gpu(void) {
    const device *found;
    device_parse(c, test_device_name(), &found);
    EXPECT_OK();
    ck_assert_msg(found->gpu, "HP_TEST_DEVICE is %s, which is no GPU", found->name);
    return found->gpu;
}

bool test_gpu_is_thorough(void) {
    const char *setting = environment_text("HP_TEST_THOROUGH");
    return setting && strcmp(setting, "0") != 0;
}

void *test_upload(const void *host, size_t bytes) {
    gpu *g = test_gpu();
    void *address = gpu_allocate(c, g, bytes);
    EXPECT_OK();
    gpu_upload(c, g, address, host, bytes);
    EXPECT_OK();
    return address;
}

/* For free(). */
static void *host_memory(size_t bytes) {
    void *memory = malloc(bytes + 1);
    ck_assert_ptr_nonnull(memory);
    return memory;
}

void *test_device_memory(size_t bytes) {
    void *ones = memset(host_memory(bytes), 0xFF, bytes);
    void *address = test_upload(ones, bytes);
    free(ones);
    return address;
}

void test_download(void *host, const void *address, size_t bytes) {
    gpu_download(c, test_gpu(), host, address, bytes);
    EXPECT_OK();
}

static bool is_same_float(float a, float b) {
    return isnan(a) ? isnan(b) : float_to_bits(a) == float_to_bits(b);
}

void expect_same_floats(const void *address, const float *expected, int64_t count, const char *text,
                        const char *file, int line) {
    float *found = host_memory((size_t)count * sizeof *found);
    test_download(found, address, (size_t)count * sizeof *found);
    for (int64_t i = 0; i < count; i++)
        if (!is_same_float(found[i], expected[i]))
            ck_abort_msg("%s:%d: %s[%lld] of %lld is %a, not %a", file, line, text, (long long)i,
                         (long long)count, found[i], expected[i]);
    free(found);
}

void expect_same_bytes(const void *address, const void *expected, size_t bytes, const char *text,
                       const char *file, int line) {
    const unsigned char *wanted = expected;
    unsigned char *found = host_memory(bytes);
    test_download(found, address, bytes);
    for (size_t i = 0; i < bytes; i++)
        if (found[i] != wanted[i])
            ck_abort_msg("%s:%d: byte %zu of %zu at %s is 0x%02X, not 0x%02X", file, line, i, bytes,
                         text, found[i], wanted[i]);
    free(found);
}
