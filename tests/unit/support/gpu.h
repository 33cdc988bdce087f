/* For tests on a GPU. Device memory goes with the context, so a test need not free it. */
#pragma once

#include "device/launch.h"
#include "support/support.h"

/* HP_TEST_DEVICE, or "opencl". */
const char *test_device_name(void);

/* That device, opened in `c`. */
gpu *test_gpu(void);

/* Whether HP_TEST_THOROUGH asks for sweeps that are too long for CI. */
bool test_gpu_is_thorough(void);

/* Device memory with a copy of the host's. */
void *test_upload(const void *host, size_t bytes);

/* Device memory full of 0xFF, so that a float that no kernel writes is a NaN. */
void *test_device_memory(size_t bytes);

void test_download(void *host, const void *address, size_t bytes);

/* Checks the bits of floats on the device. Any NaN is as good as another. */
#define EXPECT_SAME_FLOATS(address, expected, count) \
    expect_same_floats(address, expected, count, #address, __FILE__, __LINE__)
void expect_same_floats(const void *address, const float *expected, int64_t count, const char *text,
                        const char *file, int line);

#define EXPECT_SAME_BYTES(address, expected, bytes) \
    expect_same_bytes(address, expected, bytes, #address, __FILE__, __LINE__)
void expect_same_bytes(const void *address, const void *expected, size_t bytes, const char *text,
                       const char *file, int line);
