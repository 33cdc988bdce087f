/* In place of watch.c: what has not come at once will never come. */
#include "comm/transport/watchdog.h"

bool watchdog_check(watchdog *self, int32_t peer) {
    return FAIL(self->why, "had nothing from %d", peer);
}

double watchdog_sleep_seconds(const watchdog *self) {
    (void)self;
    return 0;
}

void watchdog_end_wait(watchdog *self, int32_t peer) {
    (void)self;
    (void)peer;
}
