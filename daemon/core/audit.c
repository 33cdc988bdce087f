/* Compares the checksums of the workers that should hold the same part of the state. */
#include <string.h>

#include "daemon/core/handlers.h"

static bool is_audited(const worker *candidate) {
    return candidate->vote && worker_is_in_crew(candidate);
}

static bool are_replicas(const worker *a, const worker *b) {
    return is_audited(a) && is_audited(b) && a->vote->part == b->vote->part;
}

static bool agree(const worker *a, const worker *b) {
    return strcmp(a->vote->checksum, b->vote->checksum) == 0;
}

/* One that agrees with more than half of the replicas, or NULL. This is Boyer and Moore's vote. */
static const worker *find_majority(const job *audited, const worker *replica) {
    const worker *candidate = replica;
    int lead = 0;
    FOR_EACH_WORKER (each, audited) {
        if (!are_replicas(each, replica))
            continue;
        candidate = lead == 0 ? each : candidate;
        lead += agree(each, candidate) ? 1 : -1;
    }
    lead = 0;
    FOR_EACH_WORKER (each, audited)
        if (are_replicas(each, replica))
            lead += agree(each, candidate) ? 1 : -1;
    return lead > 0 ? candidate : NULL;
}

static bool is_first_of_part(const job *audited, const worker *voter) {
    const worker *first = audited->workers;
    while (!are_replicas(first, voter))
        first++;
    return first == voter;
}

static bool audit_part(core *self, job *audited, const worker *first, Hpd__Decision *decision) {
    const worker *sound = job_is_protected(audited) ? find_majority(audited, first) : NULL;
    FOR_EACH_WORKER (each, audited) {
        if (!are_replicas(each, first) || agree(each, sound ? sound : first))
            continue;
        if (!sound) {
            audited->is_disputed = true;
            job_fail(self, audited,
                     "replicas differ in %s: rank %u has %s, but rank %u has %s, and no majority "
                     "can heal them",
                     vote_describe(first->vote).text, first->info.rank, first->vote->checksum,
                     each->info.rank, each->vote->checksum);
            return false;
        }
        failure news;
        failure_format(&news, "rank %u (pid %u on %s) has %s, where most of its replicas have %s",
                       each->info.rank, each->info.pid, each->info.host, each->vote->checksum,
                       sound->vote->checksum);
        events_add(self, audited,
                   (occurrence){.kind = HPD__EVENT__KIND__DIVERGED,
                                .rank = (int32_t)each->info.rank,
                                .lasts = true},
                   "%s", news.text);
        decision->without_state[decision->n_without_state++] = each->info.rank;
        recovery_begin(self, audited, news.text);
    }
    return job_is_live(audited);
}

bool audit_find_odd(core *self, job *audited, Hpd__Decision *decision) {
    FOR_EACH_WORKER (each, audited)
        if (is_audited(each) && is_first_of_part(audited, each) &&
            !audit_part(self, audited, each, decision))
            return false;
    return true;
}
