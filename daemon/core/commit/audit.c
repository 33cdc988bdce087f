/* Finds the majority checksum for each part of the state, and the replicas that differ from it. */
#include "daemon/core/commit/audit.h"

#include <string.h>

#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"

static bool is_audited(const core_worker *worker) {
    return worker->vote && worker_is_active(worker);
}

static bool are_replicas(const core_worker *a, const core_worker *b) {
    return is_audited(a) && is_audited(b) && a->vote->part == b->vote->part;
}

static bool agree(const core_worker *a, const core_worker *b) {
    return strcmp(a->vote->checksum, b->vote->checksum) == 0;
}

/* A worker that agrees with more than half of the replicas, or NULL: Boyer and Moore's vote. */
static const core_worker *find_majority(const core_job *job, const core_worker *replica) {
    const core_worker *candidate = replica;
    int lead = 0;
    FOR_EACH_WORKER (each, job) {
        if (!are_replicas(each, replica))
            continue;
        candidate = lead == 0 ? each : candidate;
        lead += agree(each, candidate) ? 1 : -1;
    }
    lead = 0;
    FOR_EACH_WORKER (each, job)
        if (are_replicas(each, replica))
            lead += agree(each, candidate) ? 1 : -1;
    return lead > 0 ? candidate : NULL;
}

static bool is_first_of_part(const core_job *job, const core_worker *voter) {
    const core_worker *first = job->workers;
    while (!are_replicas(first, voter))
        first++;
    return first == voter;
}

static bool audit_part(core *self, core_job *job, const core_worker *first, const char *occasion,
                       Hpd__Decision *decision) {
    const core_worker *sound = job_is_protected(job) ? find_majority(job, first) : NULL;
    FOR_EACH_WORKER (each, job) {
        if (!are_replicas(each, first) || agree(each, sound ? sound : first))
            continue;
        if (!sound) {
            job->replicas_differ = true;
            lifecycle_fail(
                self, job,
                "replicas differ in %s: rank %u has %s, but rank %u has %s, and no majority "
                "can correct them",
                occasion, first->info.rank, first->vote->checksum, each->info.rank,
                each->vote->checksum);
            return false;
        }
        failure message;
        failure_format(&message,
                       "rank %u (pid %u on %s) has %s, where most of its replicas have %s",
                       each->info.rank, each->info.pid, each->info.host, each->vote->checksum,
                       sound->vote->checksum);
        events_add(self, job,
                   (event_details){.kind = HPD__EVENT__KIND__DIVERGED,
                                   .rank = (int32_t)each->info.rank,
                                   .holds_job_up = true},
                   "%s", message.text);
        decision->without_state[decision->n_without_state++] = each->info.rank;
        reconfigure_after_failure(self, job, message.text);
    }
    return job_is_live(job);
}

bool audit_replicas(core *self, core_job *job, const char *occasion, Hpd__Decision *decision) {
    FOR_EACH_WORKER (each, job)
        if (is_audited(each) && is_first_of_part(job, each) &&
            !audit_part(self, job, each, occasion, decision))
            return false;
    return true;
}
