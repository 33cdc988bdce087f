/* Times a GEMM of two square matrices on all of a worker's threads. */
#include "hpbench/host.h"

#include <hp/hp.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/failure.h"
#include "common/program/log.h"

enum { SIDE = 768, ROUNDS = 3 };

static void keep_warning(void *kept, const char *message) {
    failure_format(kept, "%s", message);
}

static double measure_gflops(hp_ctx *c) {
    hp_tensor square = hp_full(c, 1, HP_FLOAT32, HP_INTS(SIDE, SIDE));
    /* A float64 GEMM goes to OpenBLAS, whose troubles then show. */
    hp_tensor small = hp_full(c, 1, HP_FLOAT64, HP_INTS(2, 2));
    hp_matmul(c, small, small);
    double fastest = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double started = clock_monotonic();
        hp_drop(c, hp_matmul(c, square, square));
        fastest = fmin(fastest, clock_monotonic() - started);
    }
    return 2.0 * SIDE * SIDE * SIDE / fastest / 1e9;
}

static void print_json(hp_ctx *c, double gflops, const char *warning) {
    json_t *facts = json_pack("{ss sI sf ss}", "kernels", hp_ctx_kernels(c), "threads",
                              (json_int_t)hp_ctx_threads(c), "gflops", gflops, "warning", warning);
    json_dumpf(facts, stdout, JSON_REAL_PRECISION(4));
    json_decref(facts);
    putchar('\n');
}

int host_describe(bool as_json) {
    failure warning = {""};
    hp_ctx *c;
    hp_ctx_create(
        &(hp_ctx_options){sizeof(hp_ctx_options), .warn = keep_warning, .warn_payload = &warning},
        &c);
    double gflops = measure_gflops(c);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        log_line(LOG_LEVEL_ERROR, "%s", hp_error(c));
    else if (as_json)
        print_json(c, gflops, warning.text);
    else
        printf("%s on %" PRId64 " threads: %.0f GFLOP/s%s%s\n", hp_ctx_kernels(c),
               hp_ctx_threads(c), gflops, *warning.text ? "; " : "", warning.text);
    hp_ctx_destroy(c);
    return failed || fflush(stdout) != 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
