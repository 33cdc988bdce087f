/* hpbench: times collectives through the public API. */
#include <hp/hp.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/dtype.h"
#include "common/program/descriptors.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/text/text.h"
#include "hpbench/devices.h"
#include "hpbench/host.h"
#include "hpbench/trials.h"

enum { FEWEST_ROUNDS = 10, MOST_ROUNDS = 500, MOST_ROUNDS_ASKED = 10000000 };
static const int64_t BYTES_FOR_A_SIZE = 256 * MIB;

typedef struct bench_settings {
    const trial_kind *kind;        /* of the collective to time, or NULL */
    int (*describe)(bool as_json); /* what it does instead */
    hp_dtype dtype;
    int64_t rounds; /* or 0 to choose by the size */
    bool as_json;
    int64_t *sizes;
    int size_count;
} bench_settings;

static hp_dtype parse_dtype(const char *name) {
    for (hp_dtype dtype = HP_FLOAT32; dtype <= HP_BOOL; dtype++)
        if (strcmp(name, dtype_name(dtype)) == 0)
            return dtype;
    flags_reject("--dtype takes a name such as float32, bfloat16 or int64, not \"%s\"", name);
}

static void parse_sizes(bench_settings *s, char **words, int count) {
    static char *usual[] = {"1K", "64K", "1M", "64M"};
    if (count == 0) {
        words = usual;
        count = s->kind->has_data ? COUNT_OF(usual) : 1;
    }
    s->sizes = must_allocate((size_t)count, sizeof *s->sizes);
    s->size_count = count;
    for (int i = 0; i < count; i++)
        if (!text_to_bytes(words[i], &s->sizes[i]) ||
            s->sizes[i] % (int64_t)dtype_size(s->dtype) != 0)
            flags_reject(
                "a size is as in 1024 or 64M, and a whole number of %s elements, not \"%s\"",
                dtype_name(s->dtype), words[i]);
    if (words == usual && !s->kind->has_data)
        s->sizes[0] = 0;
}

static bench_settings parse_arguments(int argc, char **argv) {
    bench_settings s = {0};
    const char *dtype = "float32";
    const flag flags[] = {
        FLAG("json", NULL, "print a JSON line for each size", .on = &s.as_json),
        FLAG("dtype", "NAME", "of the elements (float32)", .text = &dtype),
        FLAG("rounds", "N", "calls to time for each size (10 to 500, by the size)",
             .integer = &s.rounds, .minimum = 1, .maximum = MOST_ROUNDS_ASKED),
    };
    const command_line line = {
        .usage = "COLLECTIVE [OPTIONS] [BYTES...]",
        .about =
            "Prints the median time of a collective on rank 0:\n\n  hpctl run "
            "-n 2 -- hpbench allreduce 1K 64M\n\n"
            "The collectives are " TRIAL_NAMES ".\nA size is that of the larger buffer. `hpbench "
            "host` times a matrix product instead,\nand `hpbench devices` lists and tests the "
            "GPUs.",
        .flags = flags,
        .flag_count = COUNT_OF(flags)};
    int operand = flags_parse(&line, argc, argv);
    if (operand + 1 == argc && strcmp(argv[operand], "host") == 0)
        s.describe = host_describe;
    if (operand + 1 == argc && strcmp(argv[operand], "devices") == 0)
        s.describe = devices_describe;
    if (s.describe)
        return s;
    s.kind = operand < argc ? trial_find(argv[operand]) : NULL;
    if (!s.kind)
        flags_reject("name a collective: " TRIAL_NAMES);
    s.dtype = parse_dtype(dtype);
    parse_sizes(&s, argv + operand + 1, argc - operand - 1);
    return s;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(hp_ctx *c, const bench_settings *s, const trial *timed,
                             int64_t bytes) {
    int64_t rounds =
        s->rounds > 0
            ? s->rounds
            : max_i64(FEWEST_ROUNDS, min_i64(MOST_ROUNDS, BYTES_FOR_A_SIZE / max_i64(bytes, 1)));
    double *seconds = must_allocate((size_t)rounds, sizeof *seconds);
    for (int64_t round = 0; round < rounds; round++) {
        double started = clock_monotonic();
        s->kind->call(c, timed);
        seconds[round] = clock_monotonic() - started;
    }
    qsort(seconds, (size_t)rounds, sizeof *seconds, compare_times);
    double median = seconds[rounds / 2];
    free(seconds);
    return median;
}

static void print_json(int64_t bytes, double seconds) {
    enum { MOST_DIGITS = 15 };
    double microseconds = round(seconds * 1e8) / 100; /* to two decimals */
    json_t *line =
        must(json_pack("{sI sf}", "bytes", (json_int_t)bytes, "median_us", microseconds));
    json_dumpf(line, stdout, JSON_REAL_PRECISION(MOST_DIGITS));
    json_decref(line);
    putchar('\n');
}

static void measure(hp_ctx *c, const bench_settings *s, int64_t bytes) {
    trial timed = {.buffer = calloc((size_t)bytes + 1, 1),
                   .other = calloc((size_t)bytes + 1, 1),
                   .count = bytes / (int64_t)dtype_size(s->dtype),
                   .dtype = s->dtype};
    if (!timed.buffer || !timed.other)
        hp_fail(
            c, HP_ERROR_MEMORY,
            phrase_format("out of memory for two buffers of %s", phrase_bytes((double)bytes).text)
                .text);
    else if (s->kind->has_two_buffers)
        memset(timed.buffer, 1, (size_t)bytes); /* or all its pages are the one zero page */
    double seconds = median_seconds(c, s, &timed, bytes);
    free(timed.buffer);
    free(timed.other);
    if (hp_check(c) != HP_OK || !hp_job_leads(c))
        return;
    if (s->as_json)
        print_json(bytes, seconds);
    else
        printf("%s of %10s on %" PRId64 " workers by %s: %12.2f us, %10s/s\n", s->kind->name,
               phrase_bytes((double)bytes).text, hp_job_size(c), hp_group_route(c, NULL),
               seconds * 1e6, phrase_bytes((double)bytes / seconds).text);
    if (fflush(stdout) != 0)
        hp_fail(c, HP_ERROR_FILE, "cannot write to standard output");
}

int main(int argc, char **argv) {
    descriptors_open_standard();
    bench_settings s = parse_arguments(argc, argv);
    if (s.describe)
        return s.describe(s.as_json);
    hp_ctx *c;
    hp_ctx_create(NULL, &c);
    hp_job_join(c, NULL);
    for (int i = 0; i < s.size_count && hp_check(c) == HP_OK; i++)
        measure(c, &s, s.sizes[i]);
    bool failed = hp_check(c) != HP_OK;
    if (failed)
        log_line(LOG_LEVEL_ERROR, "%s", hp_error(c));
    hp_ctx_destroy(c);
    free(s.sizes);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
