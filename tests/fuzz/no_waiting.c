/* In place of watch.c: what has not come at once will never come. */
#include "comm/transport/watchdog.h"

bool watch_go_on(watch *self, int32_t peer) {
    return FAIL(self->why, "had nothing from %d", peer);
}

double watch_nap(const watch *self) {
    (void)self;
    return 0;
}

void watch_end(watch *self, int32_t peer) {
    (void)self;
    (void)peer;
}
