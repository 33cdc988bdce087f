/* Times waits. */
#include "comm/watch.h"

#include "common/clock.h"

static const double MICROSECONDS = 1e6;

bool watch_go_on(watch *self, int32_t peer) {
    double now = clock_monotonic();
    if (self->since == 0) {
        self->peer = peer;
        self->since = now;
    }
    if (!control_check(self->control, self->why))
        return false;
    if (now - self->since <= self->patience)
        return true;
    if (peer == WATCH_NOBODY)
        return FAIL(self->why, "had nothing from hpd for %.3g s", self->patience);
    return FAIL(self->why, "had nothing from rank %d for %.3g s", peer, self->patience);
}

void watch_end(watch *self, int32_t peer) {
    double since = atomic_load_explicit(&self->since, memory_order_relaxed);
    if (since == 0)
        return;
    if (self->is_first && peer != WATCH_NOBODY)
        self->delays[peer] += (int64_t)((clock_monotonic() - since) * MICROSECONDS);
    self->since = 0;
}
