/* Decides when a job that has fallen back to the broker tries direct links again. Its workers test
 * those in the background, so a partition that lasts costs it nothing more. */
#include <math.h>

#include "daemon/core/handlers.h"

/* The links have to work for a lease, and for twice as long after each return that has not lasted:
 * a link that comes and goes stalls the job each time that it is trusted. */
enum { MOST_DOUBLINGS = 7 };

static bool misses_a_peer(const worker *candidate) {
    return worker_is_member(candidate) &&
           !(candidate->progress && candidate->progress->reaches_peers);
}

void linking_watch_fallback(const core *self, job *linked) {
    linking *state = &linked->links;
    if (state->is_mended || !job_is_protected(linked) || !job_is_settled(linked))
        return;
    if (job_count(linked, misses_a_peer) > 0) {
        state->mended_at = 0;
        return;
    }
    if (state->mended_at == 0)
        state->mended_at = self->now;
    double probation = ldexp(self->config.lease, state->history.returns);
    state->is_mended = self->now - state->mended_at > probation;
    state->history.returns += state->is_mended && state->history.returns < MOST_DOUBLINGS;
}

bool linking_should_renew(const job *linked) {
    return linked->links.is_mended && job_is_protected(linked);
}
