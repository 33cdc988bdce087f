/* Multiplies a batch of float64 matrices, each large enough for a thread and one of OpenBLAS's
 * buffers, and prints the sum of the results exactly. */
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 160, SIDE = 130 };

int main(void) {
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_tensor a = hp_random_normal(c, HP_FLOAT64, HP_INTS(1, SIDE, SIDE));
    hp_tensor batch = hp_expand(c, a, HP_INTS(BATCH, SIDE, SIDE));
    hp_tensor sum = hp_sum(c, hp_matmul(c, batch, a), HP_INTS(0, 1, 2), false);
    double total;
    bool failed = hp_tensor_read(c, sum, &total, HP_FLOAT64, 1) != HP_OK;
    if (failed)
        fprintf(stderr, "%s\n", hp_error(c));
    else
        printf("%a\n", total);
    hp_ctx_destroy(c);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
