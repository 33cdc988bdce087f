/* Finds the collectives that can never end, or have stood still for too long.
 *
 * Reports are of different ages, but each is one moment of its worker. If every worker in a ring
 * was blocked on a call that the next had not made, none of them can have been the first to go on.
 * So a ring is a deadlock, however old the reports are. */
#include "daemon/core/expulsion.h"
#include "daemon/core/handlers.h"
#include "daemon/core/waits.h"

enum { NOBODY = -1, MOST_NAMED = 3 };

static bool is_blocked(const worker *member) {
    return !worker_has_gone(member) && (member->vote || waits_blocking(member));
}

static const Hpd__Wait *blocking_wait(const worker *member) {
    return member->vote ? NULL : waits_blocking(member);
}

/* A rank without which the call cannot go on, and that is `held` itself. */
static int32_t find_awaited(const job *owner, const worker *waiter, const Hpd__Wait *wait,
                            bool (*is_held)(const worker *)) {
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    uint32_t count = waits_list_awaited(owner, waiter, wait, awaited, &are_absent);
    for (uint32_t i = 0; are_absent && i < count; i++)
        if (is_held(&owner->workers[awaited[i]]))
            return (int32_t)awaited[i];
    return NOBODY;
}

static void describe_state(failure *out, const char *before, const worker *member) {
    text_append(out->text, sizeof out->text, "%srank %u %s %s", before, member->info.rank,
                member->vote ? "waits in" : "is in",
                waits_describe(member, blocking_wait(member)).text);
}

static void report_ring(core *self, job *owner, const int32_t *next, int32_t first) {
    while (owner->workers[first].vote)
        first = next[first];
    failure why = {""};
    int32_t rank = first;
    for (int named = 0; named == 0 || (rank != first && named < MOST_NAMED);
         named++, rank = next[rank])
        describe_state(&why, named == 0 ? "" : ", but ", &owner->workers[rank]);
    job_fail(self, owner, "%s: each waits for the next%s", why.text,
             rank == first ? "" : ", and so on in a ring");
}

static void find_ring(core *self, job *owner) {
    int32_t count = (int32_t)owner->info.world_size;
    int32_t next[WIRE_MAX_WORLD_SIZE];
    int32_t reached_from[WIRE_MAX_WORLD_SIZE];
    for (int32_t rank = 0; rank < count; rank++) {
        const worker *member = &owner->workers[rank];
        next[rank] = is_blocked(member)
                         ? find_awaited(owner, member, blocking_wait(member), is_blocked)
                         : NOBODY;
        reached_from[rank] = NOBODY;
    }
    for (int32_t start = 0; start < count && job_is_live(owner); start++) {
        int32_t rank = start;
        for (; rank != NOBODY && reached_from[rank] == NOBODY; rank = next[rank])
            reached_from[rank] = start;
        if (rank != NOBODY && reached_from[rank] == start)
            report_ring(self, owner, next, rank);
    }
}

static double timeout_of(const job *owner, const Hpd__Wait *wait) {
    return wait->timeout > 0 ? wait->timeout : owner->info.timeout;
}

/* Whether some worker's own thread has waited for long, and so the others' have had the time to
 * finish what they could do without it. */
static bool are_all_held_up(const job *owner) {
    FOR_EACH_WORKER (each, owner)
        if (waits_blocking(each) && waits_blocking(each)->seconds > owner->info.timeout / 2)
            return true;
    return false;
}

static void report_timeout(core *self, job *owner, const worker *waiter, const Hpd__Wait *wait) {
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    uint32_t count = waits_list_awaited(owner, waiter, wait, awaited, &are_absent);
    rank_list ranks = {0};
    for (uint32_t i = 0; i < count; i++)
        rank_list_add(&ranks, awaited[i]);
    failure more = {""};
    if (!are_absent)
        failure_format(&more, ", though all have made the call; the network may be down");
    else if (is_blocked(&owner->workers[awaited[0]]))
        describe_state(&more, "; ", &owner->workers[awaited[0]]);
    failure why;
    failure_format(&why, "rank %u is in %s, and has waited %g s (%s) for %s%s", waiter->info.rank,
                   waits_describe(waiter, wait).text, timeout_of(owner, wait),
                   wait->timeout > 0 ? "its timeout" : "HP_TIMEOUT",
                   count > 0 ? rank_list_describe(&ranks).text : "data", more.text);
    /* A call with a timeout of its own is the program's, which no recovery repeats. */
    if (wait->timeout > 0)
        job_fail(self, owner, "%s", why.text);
    else
        expulsion_take_timeout(self, owner, why.text, are_all_held_up(owner));
}

static void check_wait(core *self, job *owner, const worker *waiter, const Hpd__Wait *wait) {
    int32_t gone = find_awaited(owner, waiter, wait, worker_has_gone);
    if (gone != NOBODY)
        job_fail(self, owner, "rank %u is in %s, but rank %d has left the job", waiter->info.rank,
                 waits_describe(waiter, wait).text, gone);
    else if (wait->seconds > timeout_of(owner, wait))
        report_timeout(self, owner, waiter, wait);
}

static bool is_still(const core *self, const Hpd__Wait *wait) {
    return wait->call && wait->seconds > self->config.lease / 2;
}

/* The broker makes calls take turns, so one may be still only because another moves. */
static bool does_another_communicator_move(const core *self, const job *owner,
                                           uint64_t communicator_id) {
    FOR_EACH_WORKER (each, owner)
        for (size_t i = 0; each->progress && i < each->progress->n_waits; i++)
            if (each->progress->waits[i]->communicator_id != communicator_id &&
                !is_still(self, each->progress->waits[i]))
                return true;
    return false;
}

/* Whether it waits for data over the network, in a call that all have made. */
static bool is_starved_in(const core *self, const job *owner, const worker *waiter,
                          const Hpd__Wait *wait) {
    uint32_t awaited[WIRE_MAX_WORLD_SIZE];
    bool are_absent;
    if (!is_still(self, wait))
        return false;
    if (waits_list_awaited(owner, waiter, wait, awaited, &are_absent) == 0)
        return !does_another_communicator_move(self, owner, wait->communicator_id);
    return !are_absent && owner->workers[awaited[0]].info.shm_domain != waiter->info.shm_domain;
}

static bool is_starved(const core *self, const job *owner, const worker *waiter) {
    for (size_t i = 0; waiter->progress && i < waiter->progress->n_waits; i++)
        if (is_starved_in(self, owner, waiter, waiter->progress->waits[i]))
            return true;
    return false;
}

/* A peer that has stopped is lost within a lease, so after a longer time it is the network. */
static void check_links(core *self, job *owner, worker *waiter) {
    if (!is_starved(self, owner, waiter)) {
        waiter->stalled_at = 0;
    } else if (waiter->stalled_at == 0) {
        waiter->stalled_at = self->now;
    } else if (waiter->reported_at - waiter->stalled_at > self->config.lease) {
        phrase cause =
            phrase_format("rank %u has had no data for %.3g s in a call that all have made",
                          waiter->info.rank, self->now - waiter->stalled_at);
        recovery_relink(self, owner, (int32_t)waiter->info.rank, cause.text);
    }
}

void deadlock_check(core *self, job *checked) {
    FOR_EACH_WORKER (each, checked)
        if (job_is_protected(checked))
            check_links(self, checked, each);
    if (!checked->has_news_of_waits || !job_is_live(checked))
        return;
    checked->has_news_of_waits = false;
    find_ring(self, checked);
    FOR_EACH_WORKER (waiter, checked)
        for (size_t i = 0;
             !worker_has_gone(waiter) && waiter->progress && i < waiter->progress->n_waits; i++)
            if (waiter->progress->waits[i]->call)
                check_wait(self, checked, waiter, waiter->progress->waits[i]);
}
