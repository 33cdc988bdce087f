/* A GPU's kernels, copies and events, and what happens when it is inexact or lost. */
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
