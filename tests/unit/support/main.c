/* Runs each of a program's tests in a process and a context of its own. */

#include "support/support.h"

static void set_up(void) {
    hp_ctx_create(&(hp_ctx_options){sizeof(hp_ctx_options), .threads = 2}, &c);
    EXPECT_OK();
}

static void tear_down(void) {
    EXPECT_OK();
    hp_ctx_destroy(c);
}

int main(void) {
    return test_run_all(test_create_runner(set_up, tear_down));
}
