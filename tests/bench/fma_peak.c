/* Prints the GFLOP/s that one core reaches on nothing but fused multiply-adds, in the vectors of
 * the kernel family that it is built for. */
#include <stdio.h>

#include "common/clock.h"
#include "kernels/vector/vec.h"

/* Enough sums to hide each addition's latency, and few enough for AVX2's registers. */
enum { SUMS = 12, STEPS = 20000000, TRIALS = 10 };

static double time_trial(void) {
    static volatile float given = 0.5F; /* which the compiler cannot work out */
    vec factor = vec_of(given);
    vec sums[SUMS];
    for (int i = 0; i < SUMS; i++)
        sums[i] = vec_of(given + (float)i);
    double started = clock_monotonic();
    for (int step = 0; step < STEPS; step++)
#pragma GCC unroll SUMS
        for (int i = 0; i < SUMS; i++)
            sums[i] = vec_fma(sums[i], factor, factor);
    for (int i = 0; i < SUMS; i++)
        given = sums[i][0] / 2;
    return clock_monotonic() - started;
}

int main(void) {
    double seconds = 0;
    for (int trial = 0; trial < TRIALS; trial++)
        seconds += time_trial();
    printf("%.1f\n", 2.0 * LANES * SUMS * STEPS * TRIALS / seconds / 1e9);
    return 0;
}
