/* Tests a GPU's arithmetic against the host's. What a driver says of itself is not enough: a
 * compiler may fuse, flush or approximate all the same, and the hashes would then drift apart. */
#include "device/self_test.h"

#include <float.h>
#include <stdlib.h>

#include "common/float_mode.h"
#include "common/half.h"
#include "device/launch.h"
#include "device/state.h"

enum { SAMPLES = 1024, THREADS = 64, OPERANDS = 3 };

/* In the order of the results of device/self_test.cl. */
static const char *const OPERATIONS[] = {"a + b", "a * b",   "fma(a, b, c)",         "|a| * b + c",
                                         "a / b", "sqrt(a)", "float(the bits of a)", "float16(a)"};

typedef struct self_test_data {
    float operands[OPERANDS][SAMPLES];
    float results[COUNT_OF(OPERATIONS)][SAMPLES];
} self_test_data;

/* Every pair of these is a sample. */
static const float EDGES[] = {0.0F,           -0.0F,
                              1.0F,           -3.0F,
                              FLT_MIN,        FLT_TRUE_MIN,
                              FLT_MAX,        0x1.8p-127F,
                              0x1.fffffep-1F, 0x1p-24F,
                              0x1.8p-24F,     65520.0F,
                              0x1.002p0F,     0x1.000002p-126F,
                              INFINITY,       NAN};

/* A float with a random sign and mantissa, and one of so many biased exponents from `lowest` on. */
static float draw(uint64_t *state, uint32_t lowest, uint32_t exponents) {
    *state = *state * 6364136223846793005U + 1442695040888963407U; /* Knuth's generator */
    uint32_t bits = (uint32_t)(*state >> 32);
    uint32_t exponent = lowest + (bits >> 23 & 0xFF) % exponents;
    return float_from_bits((bits & 0x807FFFFFU) | exponent << 23);
}

/* After the edges come ordinary numbers, and in every third sample tiny ones. Where `c` is about
 * -a * b, it matters most whether the product is rounded before the sum. */
static void make_operands(self_test_data *data) {
    const size_t edges = COUNT_OF(EDGES);
    uint64_t state = 1;
    for (size_t i = 0; i < SAMPLES; i++) {
        float a = i % 3 == 0 ? draw(&state, 0, 8) : draw(&state, 100, 48);
        float b = draw(&state, 120, 16);
        if (i < edges * edges) {
            a = EDGES[i / edges];
            b = EDGES[i % edges];
        }
        data->operands[0][i] = a;
        data->operands[1][i] = b;
        data->operands[2][i] = i % 2 ? -(a * b) : draw(&state, 100, 48);
    }
}

static bool run_on_device(hp_ctx *c, gpu *g, self_test_data *data) {
    static const gpu_kernel KERNEL = {.source = "device/self_test.cl", .name = "self_test"};
    void *operands = gpu_allocate(c, g, sizeof data->operands);
    void *results = gpu_allocate(c, g, sizeof data->results);
    gpu *before = gpu_make_current(c, g);
    bool has_run =
        operands && results && gpu_upload(c, g, operands, data->operands, sizeof data->operands) &&
        gpu_launch(c, &KERNEL, gpu_grid_for(SAMPLES, THREADS), THREADS,
                   GPU_ARGUMENTS(gpu_buffer(results), gpu_buffer(operands), gpu_i32(SAMPLES))) &&
        gpu_download(c, g, data->results, results, sizeof data->results);
    gpu_make_current(c, before);
    gpu_free(g, operands);
    gpu_free(g, results);
    return has_run;
}

static bool check_sample(const self_test_data *data, size_t sample, failure *why) {
    float a = data->operands[0][sample];
    float b = data->operands[1][sample];
    float c = data->operands[2][sample];
    const float exact[COUNT_OF(OPERATIONS)] = {a + b,
                                               a * b,
                                               fmaf(a, b, c),
                                               fabsf(a) * b + c,
                                               a / b,
                                               sqrtf(a),
                                               (float)(int32_t)float_to_bits(a),
                                               float16_to_float(float16_from_float(a))};
    for (size_t i = 0; i < COUNT_OF(OPERATIONS); i++) {
        float found = data->results[i][sample];
        if (isnan(exact[i]) ? !isnan(found) : float_to_bits(found) != float_to_bits(exact[i]))
            return FAIL(why, "%s gave %a and not %a, for a = %a, b = %a and c = %a", OPERATIONS[i],
                        found, exact[i], a, b, c);
    }
    return true;
}

static bool check_results(hp_ctx *c, const gpu *g, const self_test_data *data) {
    failure why;
    for (size_t sample = 0; sample < SAMPLES; sample++)
        if (!check_sample(data, sample, &why))
            return CTX_FAIL(c, HP_ERROR_DEVICE,
                            "%s (%s) does not compute float32 exactly: %s; use another device",
                            g->device.name, g->properties.model.text, why.text);
    return true;
}

bool gpu_self_test(hp_ctx *c, gpu *g) {
    self_test_data *data = malloc(sizeof *data);
    if (!data)
        return gpu_fail_for_host_memory(c);
    float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
    make_operands(data);
    bool has_passed = run_on_device(c, g, data) && check_results(c, g, data);
    float_mode_set(before);
    free(data);
    return has_passed;
}
