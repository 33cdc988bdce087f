/* Exercises of the elementwise loops, the activations, the random numbers and the sums. */
#include <math.h>
#include <string.h>

#include "exercises/exercise.h"
#include "kernels/math/random.h"
#include "kernels/math/reduction.h"
#include "kernels/nn/activation.h"

static void activations(const kernel_family *family, int64_t n) {
    activation_arguments a = {.x = in[0], .out = out[0], .form = {.linear = 1.5, .cubic = 0.07}};
    family->activation(&a, items(0, n));
    a.grad = in[1];
    a.out = out[1];
    family->activation_backward(&a, items(0, n));
    a.factor = in[2];
    a.out = out[2];
    family->activation(&a, items(0, n));
    a.out = out[3];
    a.factor_grad = out[4];
    family->activation_backward(&a, items(0, n));
}

/* Runs each of the chosen loops into an output of its own. */
static void run_loops(const kernel_family *family, int64_t n, const family_loop chosen[OUTPUTS],
                      const float *x) {
    for (int k = 0; k < OUTPUTS && chosen[k]; k++)
        family->loops[chosen[k]](n, out[k], (const void *[]){x, in[1]});
}

static void arithmetic(const kernel_family *family, int64_t n) {
    run_loops(family, n, (family_loop[OUTPUTS]){LOOP_ADD, LOOP_SUB, LOOP_MUL, LOOP_DIV}, in[0]);
}

static void exponentials(const kernel_family *family, int64_t n) {
    run_loops(family, 20 * n,
              (family_loop[]){LOOP_EXP, LOOP_EXPM1, LOOP_TANH, LOOP_ERF, LOOP_SIGMOID}, in[0]);
}

/* Outside their domains the results are NaNs, on the oracle too. */
static void logarithms(const kernel_family *family, int64_t n) {
    run_loops(family, 20 * n,
              (family_loop[]){LOOP_LOG, LOOP_LOG1P, LOOP_POW, LOOP_SQRT, LOOP_RSQRT}, in[0]);
}

static void sines(const kernel_family *family, int64_t n) {
    for (int64_t i = 0; i < 20 * n; i++)
        out[2][i] = ldexpf(in[0][i], (int)(i % 3 == 0 ? i % 127 : i % 23));
    run_loops(family, 20 * n, (family_loop[OUTPUTS]){LOOP_SIN, LOOP_COS}, out[2]);
    memset(out[2], 0, (size_t)(20 * n) * sizeof(float));
}

static void randomness(const kernel_family *family, int64_t n) {
    family->random_fill(
        &(random_arguments){.out = out[0], .key = 11, .normal = true, .center = 1, .spread = 2},
        items(3, 3 + 50 * n));
    family->random_fill(&(random_arguments){.out = out[1], .key = 12, .center = 1, .spread = 2},
                        items(0, n));
    family->dropout(&(dropout_arguments){.x = in[0],
                                         .out = out[2],
                                         .mask = {.key = 13, .threshold = 1U << 30, .scale = 1.25}},
                    items(1, n));
}

static void sums(const kernel_family *family, int64_t n) {
    family->sum(&(sum_arguments){.x = in[0], .out = out[0], .length = 30 * n, .inner = 1},
                items(0, ROWS));
    family->sum(&(sum_arguments){.x = in[0], .out = out[1], .length = 70, .inner = 3 * n},
                items(1, 6 * n));
    family->sum(&(sum_arguments){.x = in[0], .out = out[2], .length = 401 * n, .inner = 1},
                items(0, 1));
    family->sum(&(sum_arguments){.x = in[0], .out = out[3], .length = 19 * n, .inner = 19},
                items(0, 19));
}

const exercise ELEMENTWISE_EXERCISES[] = {
    {.name = "activations", .run = activations, .tolerance = 1e-5F, .is_elementwise = true},
    {.name = "randomness", .run = randomness, .tolerance = 1e-5F},
    {.name = "sums", .run = sums, .tolerance = 1e-5F},
    {.name = "arithmetic", .run = arithmetic, .is_elementwise = true},
    {.name = "exponentials", .run = exponentials, .tolerance = 1e-6F, .is_elementwise = true},
    {.name = "logarithms", .run = logarithms, .tolerance = 1e-6F, .is_elementwise = true},
    {.name = "sines", .run = sines, .tolerance = 1e-6F, .is_elementwise = true},
    {0},
};
