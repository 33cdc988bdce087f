/* Exercises of the optimizers' kernels. */
#include <math.h>
#include <string.h>

#include "exercises/exercise.h"
#include "kernels/math/squares.h"
#include "kernels/nn/optimizers.h"

/* Sums the squares of floats over all exponents, of runs that fill the sums of one band to the
 * brim, and of floats around the smallest normal one. */
static void squares(const kernel_family *family, int64_t n) {
    static float x[ROOM];
    for (int way = 0; way < 3; way++) {
        for (int64_t i = 0; i < 50 * n; i++) {
            int spread[] = {(int)(i * 7 % 260) - 135, i % 9 == 0 ? -(int)(n % 31) : 0, -124};
            x[i] = ldexpf(way == 1 ? 2 - fabsf(in[0][i]) / 64 : in[0][i], spread[way]);
        }
        exact_sum sum = {0};
        family->squares(&(squares_arguments){.x = x, .sum = &sum}, items(1, 50 * n));
        exact_sum_carry(&sum);
        for (int i = 0; i < EXACT_DIGITS; i++) {
            out[way][2 * i] = (float)(sum.digits[i] >> EXACT_DIGIT_BITS / 2);
            out[way][2 * i + 1] = (uint16_t)sum.digits[i];
        }
        out[way][2 * EXACT_DIGITS] = sum.not_finite > 0;
    }
}

static void adamw(const kernel_family *family, int64_t n) {
    memcpy(out[0], in[0], (size_t)n * sizeof(float));
    for (int step = 1; step <= 3; step++)
        family->adamw(&(adamw_arguments){.weight = out[0],
                                         .exp_avg = out[1],
                                         .exp_avg_sq = out[2],
                                         .grad = in[step],
                                         .grad_scale = step == 2 ? 0x1p9 : 0.5,
                                         .decay = 0.99,
                                         .beta1 = 0.9,
                                         .beta2 = 0.95,
                                         .step_size = 0.1,
                                         .root_correction = 2,
                                         .epsilon = 1e-8},
                      items(0, n));
}

const exercise OPTIMIZER_EXERCISES[] = {
    {.name = "adamw", .run = adamw, .is_elementwise = true},
    {.name = "squares", .run = squares},
    {0},
};
