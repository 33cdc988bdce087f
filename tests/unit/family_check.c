/* Checks that every family of kernels gives the plain one's bits, and that those are close to the
 * oracle's, which computes in double. The sizes cross every block and tile.
 *
 * It needs no library, so that it can be built for another CPU. CANDIDATE names a family to check
 * besides those that this CPU runs. Arguments, if any, name the exercises to run. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/arithmetic.h"
#include "common/macros.h"
#include "exercises/exercise.h"

extern const kernel_family oracle_family, plain_family, CANDIDATE;

float in[INPUTS][ROOM];
float out[OUTPUTS][ROOM];
static float expected[OUTPUTS][ROOM];
static float scratch[SCRATCH];

piece items(int64_t begin, int64_t end) {
    return (piece){.begin = begin, .end = end};
}

piece items_with_scratch(int64_t count, int64_t scratch_elements) {
    float *own = scratch + SCRATCH - scratch_elements;
    memset(own, 0xFF, (size_t)scratch_elements * sizeof *own);
    return (piece){.end = count, .scratch = own};
}

typedef enum input_kind { ORDINARY, TIES, TINY, NOT_FINITE, INPUT_KINDS } input_kind;

static const char *const KIND_NAMES[] = {"ordinary", "tied", "tiny", "not finite"};

/* Ties come from short significands at far-apart exponents. Tiny inputs are a mix of subnormals,
 * numbers whose products are subnormal, and zeros of both signs. */
static float draw(input_kind kind, int input, unsigned short seed[3]) {
    static const float EXTREMES[] = {INFINITY, -INFINITY, NAN, -NAN, 0x1.fffffep127F, -0x1p100F};
    static const int TINY_EXPONENTS[] = {-200, -147, -130, -126, -70, -63, -20, 0};
    float x = (float)(6 * erand48(seed) - 3);
    long choice = nrand48(seed) >> 8;
    if (kind == TIES)
        return ldexpf(truncf(2 * x), choice % 4 == 0 ? -12 * (int)(choice / 4 % 3) : 0);
    if (kind == TINY)
        return ldexpf(x, TINY_EXPONENTS[choice % (input % 2 ? 8 : 5)]);
    if (kind == NOT_FINITE && choice % 127 == 0)
        return EXTREMES[choice / 127 % COUNT_OF(EXTREMES)];
    return x;
}

static void fill_inputs(input_kind kind) {
    unsigned short seed[3] = {4, 5, 6};
    for (int k = 0; k < INPUTS; k++)
        for (int i = 0; i < ROOM; i++)
            in[k][i] = draw(kind, k, seed);
}

static void run(const exercise *chosen, const kernel_family *family, int64_t n) {
    memset(out, 0, sizeof out);
    chosen->run(family, n);
}

/* The first of an output's `count` elements whose bits are not those expected, or -1. */
static int first_unequal(int k, int count) {
    if (memcmp((char *)out[k], (char *)expected[k], (size_t)count * sizeof(float)) == 0)
        return -1;
    for (int i = 0; i < count; i++)
        if (canonical_float_bits(out[k][i]) != canonical_float_bits(expected[k][i]))
            return i;
    return -1;
}

/* The first element of an output that is not within `tolerance`, or -1. */
static int first_distant(int k, float tolerance) {
    if (first_unequal(k, ROOM) < 0)
        return -1;
    float largest = 1;
    for (int i = 0; i < ROOM; i++)
        if (isfinite(expected[k][i]) && fabsf(expected[k][i]) > largest)
            largest = fabsf(expected[k][i]);
    for (int i = 0; i < ROOM; i++)
        if (canonical_float_bits(out[k][i]) != canonical_float_bits(expected[k][i]) &&
            !(fabsf(out[k][i] - expected[k][i]) <= tolerance * largest))
            return i;
    return -1;
}

/* Runs a family, and compares its results with `expected`. */
static bool agrees(const exercise *chosen, const kernel_family *family, int n, input_kind kind) {
    run(chosen, family, n);
    for (int k = 0; k < OUTPUTS; k++) {
        int i =
            family == &oracle_family ? first_distant(k, chosen->tolerance) : first_unequal(k, ROOM);
        if (i < 0)
            continue;
        printf("%s, size %d, %s inputs: out[%d][%d] is %a on %s and %a on plain\n", chosen->name, n,
               KIND_NAMES[kind], k, i, out[k][i], family->name, expected[k][i]);
        return false;
    }
    return true;
}

static int count_disagreements(const exercise *chosen, int n, input_kind kind) {
    run(chosen, &plain_family, n);
    memcpy(expected, out, sizeof out);
    int failures = !agrees(chosen, &CANDIDATE, n, kind);
#ifndef CANDIDATE_ONLY
    for (size_t i = 0; kernels_available(i + 1); i++)
        failures += !agrees(chosen, kernels_available(i), n, kind);
#endif
    return failures + (kind == ORDINARY && !agrees(chosen, &oracle_family, n, kind));
}

/* An element's bits must not depend on whether it falls in a loop's body or its tail. */
static bool tails_match_bodies(const exercise *chosen) {
    enum { COUNT = 64 };
    run(chosen, &CANDIDATE, COUNT);
    memcpy(expected, out, sizeof out);
    for (int n = 1; n < COUNT; n++) {
        run(chosen, &CANDIDATE, n);
        for (int k = 0; k < OUTPUTS; k++) {
            if (first_unequal(k, n) < 0)
                continue;
            printf("%s: the tail at size %d differs from the body\n", chosen->name, n);
            return false;
        }
    }
    return true;
}

static int count_failures(const exercise *chosen, input_kind kind) {
    /* Subnormals are slow, so the unusual inputs get only the first few sizes. */
    static const int SIZES[] = {7, 17, 24, 35, 50, 1, 2, 8, 15, 16, 25, 96, 97, 98, 99, 150};
    size_t size_count = kind == ORDINARY ? COUNT_OF(SIZES) : 5;
    int failures = kind == ORDINARY && chosen->is_elementwise && !tails_match_bodies(chosen);
    for (size_t s = 0; s < size_count; s++)
        failures += count_disagreements(chosen, SIZES[s], kind);
    return failures;
}

static bool is_wanted(const exercise *candidate, char **names) {
    for (char **name = names; *name; name++)
        if (strcmp(*name, candidate->name) == 0)
            return true;
    return !*names;
}

int main(int argc, char **argv) {
    (void)argc;
    const exercise *const lists[] = {ELEMENTWISE_EXERCISES, OPTIMIZER_EXERCISES,
                                     ATTENTION_EXERCISES, GEMM_EXERCISES};
    int exercises = 0;
    int failures = 0;
    for (input_kind kind = ORDINARY; kind < INPUT_KINDS; kind++) {
        fill_inputs(kind);
        for (size_t list = 0; list < COUNT_OF(lists); list++) {
            for (const exercise *next = lists[list]; next->name; next++) {
                if (!is_wanted(next, argv + 1))
                    continue;
                exercises += kind == ORDINARY;
                failures += count_failures(next, kind);
            }
        }
    }
    printf("%d comparisons failed in %d exercises\n", failures, exercises);
    return exercises > 0 && failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
