/* What the unit tests share. TEST(name) { ... } is all that a test needs: it runs in a process of
 * its own with a fresh context `c`, which must hold no error at the end. */
#pragma once

#include <check.h>
#include <hp/hp.h>
#include <math.h>
#include <string.h>

#include "tensor/copy.h"

extern hp_ctx *c;

typedef struct test_entry {
    const TTest *const *test;
    int (*count)(void); /* gives the number of runs, each with its own `_i`; NULL for one */
    struct test_entry *next;
} test_entry;

void test_register(test_entry *entry);
SRunner *test_create_runner(SFun set_up, SFun tear_down);

/* Frees the runner, and gives the program's exit status. */
int test_run_all(SRunner *runner);

#define TEST_EACH(name, count_function)                              \
    static const TTest *name;                                        \
    __attribute__((constructor)) static void name##_register(void) { \
        static test_entry entry = {&(name), count_function};         \
        test_register(&entry);                                       \
    }                                                                \
    START_TEST(name)

#define TEST(name) TEST_EACH(name, NULL)

/* Checks the context's error, and clears it. */
#define EXPECT_ERROR(status, part)                                                               \
    do {                                                                                         \
        ck_assert_msg(hp_check(c) == (status) && strstr(hp_error(c), part), "status %d: \"%s\"", \
                      hp_check(c), hp_error(c));                                                 \
        hp_error_clear(c);                                                                       \
    } while (0)

#define EXPECT_OK() ck_assert_msg(hp_check(c) == HP_OK, "%s", hp_error(c))

#define NUMBERS(...) \
    (const double[]){__VA_ARGS__}, (int64_t)(sizeof((const double[]){__VA_ARGS__}) / sizeof(double))

/* A float32 vector, and the same as a leaf that requires a gradient. */
hp_tensor vector_of(const double *values, int64_t count);
hp_tensor leaf_of(const double *values, int64_t count);

/* Checks a tensor's row-major elements, to a part in a million. */
#define EXPECT_VALUES(t, ...) expect_values(t, NUMBERS(__VA_ARGS__), #t, __FILE__, __LINE__)
void expect_values(hp_tensor t, const double *values, int64_t count, const char *text,
                   const char *file, int line);

/* The largest difference, as a share of the largest expected magnitude or of `floor` if that is
 * more. Infinite if the shapes differ, or one has a NaN or infinity where the other does not. */
double relative_error(hp_tensor actual, hp_tensor expected, double floor);

int64_t bytes_in_use(void);

/* A file with these contents, which goes when the test's process ends. */
phrase temporary_file(const void *contents, size_t size);

/* A seeded sequence of numbers from 0 to limit - 1. */
int64_t draw_below(int64_t limit);

/* Runs `work` in a scope once whole, and then with its first, second, ... allocation failing. Each
 * must give that error and leak nothing. Returns the number of runs. */
int check_every_allocation(void (*work)(void));
