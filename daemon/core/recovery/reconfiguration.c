/* Records why a job needs a new generation, and bounds its recoveries without progress. */
#include "daemon/core/recovery/reconfiguration.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/generation/active_set.h"
#include "daemon/core/generation/startup.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"

enum { MOST_RECOVERIES = 3 };

/* The first cause stands. `is_recovery` counts the generation toward MOST_RECOVERIES. */
static void ask_for_generation(core *self, core_job *job, const char *cause, bool is_recovery) {
    if (job_needs_reconfiguration(job))
        return;
    if (is_recovery && job->info.recoveries++ == MOST_RECOVERIES)
        lifecycle_fail(self, job,
                       "%d recoveries in a row have not brought it past step %" PRIu64
                       ", and now %s",
                       MOST_RECOVERIES, job->info.furthest_step, cause);
    failure_format(&job->reconfiguration, "%s", cause);
}

/* The workers of a host go one by one, so losses before the next commit are one recovery. */
void reconfigure_after_failure(core *self, core_job *job, const char *cause) {
    ask_for_generation(self, job, cause, job_generation_has_committed(job));
}

void reconfigure_links(core *self, core_job *job, int32_t rank, const char *cause) {
    if (startup_can_repeat(self, job) && job->info.recoveries++ < MOST_RECOVERIES) {
        events_add(self, job, (event_details){.kind = HPD__EVENT__KIND__RELINKED, .rank = rank},
                   "%s", cause);
        startup_repeat(self, job, cause);
    } else if (!job_is_protected(job)) {
        lifecycle_fail(self, job, "%s", cause);
    } else if (!job_needs_reconfiguration(job)) {
        events_add(
            self, job,
            (event_details){.kind = HPD__EVENT__KIND__RELINKED, .rank = rank, .holds_job_up = true},
            "%s", cause);
        ask_for_generation(self, job, cause, true);
    }
}

/* A paused job, and one in a recovery, learn of the stop from their next commit decision. */
void reconfigure_to_stop(core *self, core_job *job) {
    if (job->info.is_stopped && job_is_protected(job) && job_generation_has_committed(job) &&
        !job->info.last_commit->is_stopped && !job->round.is_held)
        ask_for_generation(self, job, "the job is to stop", false);
}

void reconfigure_for_newcomer(core *self, core_job *job, const char *reason) {
    if (!job_is_protected(job) || job_generation_has_committed(job))
        return;
    job->round.opened_at = self->now; /* donors have voted already */
    if (!*job->missing_state.text)
        events_add(self, job, event_of_job(HPD__EVENT__KIND__WAITING),
                   "the job waits, as it has %s", reason);
    failure_format(&job->missing_state, "%s", reason);
    text_make_printable(job->missing_state.text, strlen(job->missing_state.text), "");
    if (active_set_should_change(job))
        ask_for_generation(self, job, active_set_describe_change(job).text, false);
}
