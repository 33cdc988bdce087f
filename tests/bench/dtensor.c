/* On two workers, prints microseconds: for a small add and a small matmul, plain and then sharded,
 * and for three redistributions of 64 MiB. dtensor.py runs it beside PyTorch. */
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

enum { ROUNDS = 21, OPS_IN_ROUND = 5000, SIDE = 4096 };

typedef hp_tensor binary_op(hp_ctx *c, hp_tensor a, hp_tensor b);

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_microseconds(double *seconds) {
    qsort(seconds, ROUNDS, sizeof *seconds, compare);
    return seconds[ROUNDS / 2] * 1e6;
}

static double time_op(hp_ctx *c, binary_op *op, hp_tensor a, hp_tensor b) {
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = clock_monotonic();
        for (int i = 0; i < OPS_IN_ROUND; i++)
            hp_drop(c, op(c, a, b));
        seconds[round] = (clock_monotonic() - start) / OPS_IN_ROUND;
    }
    return median_microseconds(seconds);
}

static hp_tensor ones(hp_ctx *c, hp_mesh *mesh, int64_t side, const char *layout) {
    return hp_dtensor_full(c, 1, HP_FLOAT32, HP_INTS(side, side), hp_layout_parse(c, mesh, layout));
}

static double time_move(hp_ctx *c, hp_mesh *mesh, const char *from, const char *to) {
    double seconds[ROUNDS];
    hp_tensor t = ones(c, mesh, SIDE, from);
    const hp_layout *goal = hp_layout_parse(c, mesh, to);
    for (int round = 0; round < ROUNDS; round++) {
        hp_comm_barrier(c, NULL);
        double start = clock_monotonic();
        hp_drop(c, hp_dtensor_redistribute(c, t, goal));
        seconds[round] = clock_monotonic() - start;
    }
    hp_drop(c, t);
    return median_microseconds(seconds);
}

int main(void) {
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    hp_mesh *mesh = hp_job_mesh(c, NULL, "x=2");
    hp_tensor rows = ones(c, mesh, 4, "(x)");
    hp_tensor whole = ones(c, mesh, 4, "()");
    hp_tensor local_rows = hp_dtensor_to_local(c, rows, NULL);
    double times[7];
    times[0] = time_op(c, hp_add, local_rows, local_rows);
    times[1] = time_op(c, hp_add, rows, rows);
    times[2] = time_op(c, hp_matmul, local_rows, hp_dtensor_to_local(c, whole, NULL));
    times[3] = time_op(c, hp_matmul, rows, whole);
    times[4] = time_move(c, mesh, "(x)", "()");
    times[5] = time_move(c, mesh, "(x)", "(None, x)");
    times[6] = time_move(c, mesh, "() sum(x)", "(x)");
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    for (size_t i = 0; !failed && hp_job_rank(c) == 0 && i < sizeof times / sizeof *times; i++)
        printf("%.3f\n", times[i]);
    hp_ctx_destroy(c);
    return failed;
}
