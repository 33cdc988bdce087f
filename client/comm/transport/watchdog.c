/* Times waits. */
#include "comm/transport/watchdog.h"

#include <math.h>

#include "comm/control/long_wait.h"
#include "common/clock.h"

static const double BACKGROUND_NAP_SECONDS = 0.2;

static const double MICROSECONDS = 1e6;

bool watch_go_on(watch *self, int32_t peer) {
    double now = clock_monotonic();
    if (self->since == 0) {
        self->peer = peer;
        self->since = now;
    }
    long_wait_check(self->since);
    if (!control_check(self->control, self->why))
        return false;
    if (now - self->since <= self->patience)
        return true;
    if (peer == WATCH_NOBODY)
        return FAIL(self->why, "had nothing from hpd for %.3g s", self->patience);
    return FAIL(self->why, "had nothing from rank %d for %.3g s", peer, self->patience);
}

double watch_nap(const watch *self) {
    return self->is_eager || self->awaited_since > 0 ? WATCH_NAP_SECONDS : BACKGROUND_NAP_SECONDS;
}

/* A wait in the background is a delay only while the program waits with it. */
void watch_end(watch *self, int32_t peer) {
    double since = atomic_load_explicit(&self->since, memory_order_relaxed);
    if (since == 0)
        return;
    double held_since = self->is_eager ? since : self->awaited_since;
    if (self->is_first && peer != WATCH_NOBODY && held_since > 0)
        self->delays[peer] +=
            (int64_t)((clock_monotonic() - fmax(since, held_since)) * MICROSECONDS);
    self->since = 0;
}
