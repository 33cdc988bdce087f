/* Prints the microseconds for each op of forward and backward through a chain of tiny ops.
 * tiny_ops.py runs it beside the same chain in PyTorch. */
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

enum { ELEMENTS = 4, LINKS = 250, OPS_PER_LINK = 4, ROUNDS = 501 };

static double time_chain(hp_ctx *c, hp_tensor x, hp_tensor weight, hp_tensor bias) {
    double start = clock_monotonic();
    hp_scope_begin(c);
    for (int link = 0; link < LINKS; link++)
        x = hp_relu(c, hp_sin(c, hp_add(c, hp_mul(c, x, weight), bias)));
    hp_backward(c, hp_sum(c, x, NULL, 0, false));
    hp_scope_end(c);
    return (clock_monotonic() - start) * 1e6 / (LINKS * OPS_PER_LINK);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_tensor leaves[3];
    for (int i = 0; i < 3; i++) {
        leaves[i] = hp_full(c, 0.5, HP_FLOAT32, HP_INTS(ELEMENTS));
        hp_tensor_set_requires_grad(c, leaves[i], true);
    }
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        times[round] = time_chain(c, leaves[0], leaves[1], leaves[2]);
    qsort(times, ROUNDS, sizeof *times, compare);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    else
        printf("%.3f\n", times[ROUNDS / 2]);
    hp_ctx_destroy(c);
    return failed;
}
