/* Finds the collectives that can never end, or have stood still for too long.
 *
 * Reports are of different ages, but each is one moment of its worker. If every worker in a ring
 * was blocked on a call that the next had not made, none of them can have been the first to go on.
 * So a ring is a deadlock, however old the reports are. */
#include "daemon/core/recovery/deadlock.h"

#include "daemon/core/recovery/expulsion.h"
#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/recovery/waits.h"
#include "daemon/core/state/lifecycle.h"

enum { NOBODY = -1, MOST_NAMED = 3 };

static bool is_blocked(const core_worker *member) {
    return !worker_has_gone(member) && (member->vote || waits_blocking(member));
}

static const Hpd__Wait *blocking_wait(const core_worker *member) {
    return member->vote ? NULL : waits_blocking(member);
}

/* A rank that has not made the waiter's call and passes `is_held`; or NOBODY. */
static int32_t find_awaited(const core_job *job, const core_worker *waiter, const Hpd__Wait *wait,
                            bool (*is_held)(const core_worker *)) {
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    uint32_t count = waits_list_awaited(job, waiter, wait, awaited, &are_absent);
    for (uint32_t i = 0; are_absent && i < count; i++)
        if (is_held(&job->workers[awaited[i]]))
            return (int32_t)awaited[i];
    return NOBODY;
}

static void describe_state(failure *out, const char *before, const core_worker *member) {
    text_append(out->text, sizeof out->text, "%srank %u %s %s", before, member->info.rank,
                member->vote ? "waits in" : "is in",
                waits_describe(member, blocking_wait(member)).text);
}

static void report_ring(core *self, core_job *job, const int32_t *next, int32_t first) {
    while (job->workers[first].vote)
        first = next[first];
    failure why = {""};
    int32_t rank = first;
    for (int named = 0; named == 0 || (rank != first && named < MOST_NAMED);
         named++, rank = next[rank])
        describe_state(&why, named == 0 ? "" : ", but ", &job->workers[rank]);
    lifecycle_fail(self, job, "%s: each waits for the next%s", why.text,
                   rank == first ? "" : ", and so on in a ring");
}

static void find_ring(core *self, core_job *job) {
    int32_t count = (int32_t)job->info.world_size;
    int32_t next[WIRE_MAX_WORLD_SIZE];
    int32_t reached_from[WIRE_MAX_WORLD_SIZE];
    for (int32_t rank = 0; rank < count; rank++) {
        const core_worker *member = &job->workers[rank];
        next[rank] = is_blocked(member)
                         ? find_awaited(job, member, blocking_wait(member), is_blocked)
                         : NOBODY;
        reached_from[rank] = NOBODY;
    }
    for (int32_t start = 0; start < count && job_is_live(job); start++) {
        int32_t rank = start;
        for (; rank != NOBODY && reached_from[rank] == NOBODY; rank = next[rank])
            reached_from[rank] = start;
        if (rank != NOBODY && reached_from[rank] == start)
            report_ring(self, job, next, rank);
    }
}

static double timeout_of(const core_job *job, const Hpd__Wait *wait) {
    return wait->timeout > 0 ? wait->timeout : job->info.timeout;
}

/* Whether some worker's own thread has waited for long, and so the others' have had the time to
 * finish what they could do without it. */
static bool are_all_held_up(const core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (waits_blocking(each) && waits_blocking(each)->seconds > job->info.timeout / 2)
            return true;
    return false;
}

static void report_timeout(core *self, core_job *job, const core_worker *waiter,
                           const Hpd__Wait *wait) {
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    uint32_t count = waits_list_awaited(job, waiter, wait, awaited, &are_absent);
    rank_list ranks = {0};
    for (uint32_t i = 0; i < count; i++)
        rank_list_add(&ranks, awaited[i]);
    failure more = {""};
    if (!are_absent)
        failure_format(&more, ", though all have made the call; the network may be down");
    else if (is_blocked(&job->workers[awaited[0]]))
        describe_state(&more, "; ", &job->workers[awaited[0]]);
    failure why;
    failure_format(&why, "rank %u is in %s, and has waited %g s (%s) for %s%s", waiter->info.rank,
                   waits_describe(waiter, wait).text, timeout_of(job, wait),
                   wait->timeout > 0 ? "its timeout" : "HP_TIMEOUT",
                   count > 0 ? rank_list_describe(&ranks).text : "data", more.text);
    /* A call with a timeout of its own is the program's, which no recovery repeats. */
    if (wait->timeout > 0)
        lifecycle_fail(self, job, "%s", why.text);
    else
        expulsion_take_timeout(self, job, why.text, are_all_held_up(job));
}

static void check_wait(core *self, core_job *job, const core_worker *waiter,
                       const Hpd__Wait *wait) {
    int32_t gone = find_awaited(job, waiter, wait, worker_has_gone);
    if (gone != NOBODY)
        lifecycle_fail(self, job, "rank %u is in %s, but rank %d has left the job",
                       waiter->info.rank, waits_describe(waiter, wait).text, gone);
    else if (wait->seconds > timeout_of(job, wait))
        report_timeout(self, job, waiter, wait);
}

static bool is_still(const core *self, const Hpd__Wait *wait) {
    return wait->call && wait->seconds > self->config.lease / 2;
}

/* The broker makes calls take turns, so one may be still only because another moves. */
static bool does_another_communicator_move(const core *self, const core_job *job,
                                           uint64_t communicator_id) {
    FOR_EACH_WORKER (each, job)
        for (size_t i = 0; each->progress && i < each->progress->n_waits; i++)
            if (each->progress->waits[i]->communicator_id != communicator_id &&
                !is_still(self, each->progress->waits[i]))
                return true;
    return false;
}

/* Whether the waiter waits for data over the network, in a call that all have made. */
static bool is_starved_in(const core *self, const core_job *job, const core_worker *waiter,
                          const Hpd__Wait *wait) {
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    if (!is_still(self, wait))
        return false;
    if (waits_list_awaited(job, waiter, wait, awaited, &are_absent) == 0)
        return !does_another_communicator_move(self, job, wait->communicator_id);
    return !are_absent && job->workers[awaited[0]].info.shm_domain != waiter->info.shm_domain;
}

static bool is_starved(const core *self, const core_job *job, const core_worker *waiter) {
    for (size_t i = 0; waiter->progress && i < waiter->progress->n_waits; i++)
        if (is_starved_in(self, job, waiter, waiter->progress->waits[i]))
            return true;
    return false;
}

/* Asks for new links when a worker has had no data for over a lease. A peer that had stopped would
 * be lost by then, so the fault is the network's. */
static void check_links(core *self, core_job *job, core_worker *waiter) {
    if (!is_starved(self, job, waiter)) {
        waiter->stalled_at = 0;
    } else if (waiter->stalled_at == 0) {
        waiter->stalled_at = self->now;
    } else if (waiter->reported_at - waiter->stalled_at > self->config.lease) {
        phrase cause =
            phrase_format("rank %u has had no data for %.3g s in a call that all have made",
                          waiter->info.rank, self->now - waiter->stalled_at);
        reconfigure_links(self, job, (int32_t)waiter->info.rank, cause.text);
    }
}

void deadlock_check(core *self, core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (job_is_protected(job))
            check_links(self, job, each);
    if (!job->has_new_waits || !job_is_live(job))
        return;
    job->has_new_waits = false;
    find_ring(self, job);
    FOR_EACH_WORKER (waiter, job)
        for (size_t i = 0;
             !worker_has_gone(waiter) && waiter->progress && i < waiter->progress->n_waits; i++)
            if (waiter->progress->waits[i]->call)
                check_wait(self, job, waiter, waiter->progress->waits[i]);
}
