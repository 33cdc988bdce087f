/* Keeps each thread's handler for long waits. The communicators' own threads, which wait in the
 * same code, have none. */
#include "comm/control/long_wait.h"

#include "common/clock.h"

static const double LONG_SECONDS = 0.5;

static _Thread_local long_wait_handler current;

void long_wait_set_handler(long_wait_handler handler) {
    current = handler;
}

void long_wait_check(double since) {
    if (current.run && clock_monotonic() - since > LONG_SECONDS)
        current.run(current.user);
}
