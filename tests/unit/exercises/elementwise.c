/* Exercises of the activations, the random numbers and the sums. */
#include <math.h>
#include <string.h>

#include "exercises/exercise.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/random.h"
#include "kernels/math/reduction.h"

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
}

const exercise ELEMENTWISE_EXERCISES[] = {
    {.name = "activations", .run = activations, .tolerance = 1e-5F, .is_elementwise = true},
    {.name = "randomness", .run = randomness, .tolerance = 1e-5F},
    {.name = "sums", .run = sums, .tolerance = 1e-5F, .may_differ = true},
    {0},
};
