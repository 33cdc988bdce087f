/* Collects the tests that a program has registered. */
#include <errno.h>
#include <stdlib.h>

#include "support/support.h"

enum { TIMEOUT_SECONDS = 120 };

static test_entry *first_entry;
static test_entry **last_link = &first_entry;

void test_register(test_entry *entry) {
    *last_link = entry;
    last_link = &entry->next;
}

SRunner *test_create_runner(SFun set_up, SFun tear_down) {
    TCase *tests = tcase_create("tests");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    for (const test_entry *entry = first_entry; entry; entry = entry->next)
        tcase_add_loop_test(tests, *entry->test, 0, entry->count ? entry->count() : 1);
    Suite *suite = suite_create(program_invocation_short_name);
    suite_add_tcase(suite, tests);
    return srunner_create(suite);
}

int test_run_all(SRunner *runner) {
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
