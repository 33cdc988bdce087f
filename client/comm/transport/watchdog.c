/* Times the waits inside collective calls, and gives up those that must end. */
#include "comm/transport/watchdog.h"

#include <math.h>

#include "comm/control/long_wait.h"
#include "common/clock.h"

static const double BACKGROUND_POLL_SECONDS = 0.2;

static const double MICROSECONDS = 1e6;

bool watchdog_check(watchdog *self, int32_t peer) {
    double now = clock_monotonic();
    if (self->since == 0) {
        self->peer = peer;
        self->since = now;
    }
    long_wait_check(self->since);
    if (!control_check(self->control, self->why))
        return false;
    if (now - self->since <= self->timeout)
        return true;
    if (peer == WATCHDOG_NO_PEER)
        return FAIL(self->why, "had nothing from hpd for %.3g s", self->timeout);
    return FAIL(self->why, "had nothing from rank %d for %.3g s", peer, self->timeout);
}

double watchdog_sleep_seconds(const watchdog *self) {
    return self->is_foreground || self->awaited_since > 0 ? WATCHDOG_POLL_SECONDS
                                                          : BACKGROUND_POLL_SECONDS;
}

/* A wait in the background is a delay only while the program waits with it. */
void watchdog_end_wait(watchdog *self, int32_t peer) {
    double since = atomic_load_explicit(&self->since, memory_order_relaxed);
    if (since == 0)
        return;
    double held_since = self->is_foreground ? since : self->awaited_since;
    if (self->is_first_round && peer != WATCHDOG_NO_PEER && held_since > 0)
        self->delays[peer] +=
            (int64_t)((clock_monotonic() - fmax(since, held_since)) * MICROSECONDS);
    self->since = 0;
}
