/* Decides whether a job can do without some of its members, and puts them out. */
#include "daemon/core/expulsion.h"

#include <math.h>
#include <string.h>

#include "daemon/core/handlers.h"

static bool is_suspect(const worker *candidate) {
    return candidate->links.is_suspect;
}

static void mark_suspects(job *owner, worker_test *suspected) {
    FOR_EACH_WORKER (each, owner)
        each->links.is_suspect =
            worker_is_member(each) && worker_is_present(each) && suspected(each);
}

/* Before a job's first commit, none of its workers has said that it is ready. */
static bool would_remain(const job *owner, const worker *candidate) {
    return worker_is_present(candidate) && !is_suspect(candidate) &&
           (candidate->is_ready || !owner->info.last_commit);
}

static bool holds_spared_state(const worker *candidate) {
    return worker_is_present(candidate) && candidate->holds_state && !is_suspect(candidate);
}

static bool holds_suspected_state(const worker *candidate) {
    return is_suspect(candidate) && candidate->holds_state;
}

/* No program has come back from joining yet, so they can all still set up as newcomers do. */
static bool is_first_linking(const job *owner) {
    return owner->info.state == HPD__JOB__STATE__RUNNING &&
           owner->info.phase == HPD__PHASE__SETTING_UP && owner->links.reports > 0;
}

/* Its launcher lets a job that was given no minimum go on without it. */
static bool is_optional(const job *owner, const worker *slot) {
    return slot->may_shrink && (owner->info.min_workers == 0 || owner->has_shrunk);
}

static bool can_do_without_suspects(const core *self, const job *owner, bool counts_on_restarts) {
    if (self->config.tolerates_silence || job_count(owner, is_suspect) == 0 ||
        (!job_is_protected(owner) && !is_first_linking(owner)))
        return false;
    if (job_count(owner, holds_suspected_state) > 0 && job_count(owner, holds_spared_state) == 0)
        return false;
    uint32_t remaining = 0;
    uint32_t excused = 0;
    FOR_EACH_WORKER (each, owner) {
        remaining += would_remain(owner, each);
        excused += job_is_protected(owner) && !would_remain(owner, each) &&
                   (is_optional(owner, each) || (counts_on_restarts && each->may_restart));
    }
    return remaining > 0 && crew_is_possible(owner, remaining + excused, &(failure){""});
}

static bool has_spared_copy(const job *owner, const worker *holder) {
    FOR_EACH_WORKER (each, owner)
        if (holds_spared_state(each) && each->held_part != 0 &&
            each->held_part == holder->held_part)
            return true;
    return false;
}

static bool would_lose_state(const job *owner) {
    FOR_EACH_WORKER (each, owner)
        if (holds_suspected_state(each) && !has_spared_copy(owner, each))
            return true;
    return false;
}

static void expel_suspects(core *self, job *owner, const char *fate) {
    owner->info.phase = HPD__PHASE__PROTECTED;
    owner->links.history.overdue = (overdue_wait){0};
    FOR_EACH_WORKER (each, owner) {
        if (!is_suspect(each))
            continue;
        each->info.is_expelled = true;
        phrase reason = phrase_format("rank %u %s", each->info.rank, fate);
        Hpd__Refusal refusal = HPD__REFUSAL__INIT;
        refusal.reason = reason.text;
        refusal.is_expulsion = true;
        update_send(self->out, each->peer, 0, WIRE_REPLY(REFUSAL, refusal, &refusal));
        departure_lose(self, owner, each, fate);
    }
}

static bool could_lose_a_member(const core *self, job *owner) {
    bool could = false;
    FOR_EACH_WORKER (each, owner)
        each->links.is_suspect = false;
    FOR_EACH_WORKER (each, owner) {
        each->links.is_suspect = worker_is_member(each);
        could = could || can_do_without_suspects(self, owner, true);
        each->links.is_suspect = false;
    }
    return could;
}

void expulsion_take_timeout(core *self, job *stalled, const char *message, bool stands_still) {
    if (job_is_protected(stalled) && *stalled->upheaval.text)
        return;
    if (!job_is_protected(stalled) || !could_lose_a_member(self, stalled)) {
        job_fail(self, stalled, "%s", message);
        return;
    }
    overdue_wait *overdue = &stalled->links.history.overdue;
    failure_format(&overdue->message, "%s", message);
    overdue->stands_still = stands_still;
    occurrence stall = {.kind = HPD__EVENT__KIND__WAITING,
                        .rank = NO_RANK,
                        .lasts = true,
                        .age = stands_still ? stalled->info.timeout : 0};
    events_add(self, stalled, stall, "the job links anew, to find a worker that is stuck");
    recovery_relink(self, stalled, NO_RANK, message);
}

bool expulsion_of_stuck(core *self, job *stalled, worker_test *suspected) {
    mark_suspects(stalled, suspected);
    if (!can_do_without_suspects(self, stalled, true))
        return false;
    phrase fate = phrase_format("was put out: it is stuck, and has kept the others waiting for "
                                "more than %g s (HP_TIMEOUT)",
                                stalled->info.timeout);
    expel_suspects(self, stalled, fate.text);
    return true;
}

static phrase describe_host(const worker *placed) {
    return phrase_format("%s %s", placed->info.host, placed->info.address);
}

/* A newcomer waits by itself until its Echo comes back. That shows nothing on a host whose Echo
 * never failed, such as hpd's own. */
static void bar_suspected_host(const core *self, job *owner) {
    link_history *history = &owner->links.history;
    FOR_EACH_WORKER (each, owner) {
        if (!is_suspect(each) || each->links.has_lost_echo)
            continue;
        history->barred_host = describe_host(each);
        history->barred_until = self->now + ldexp(owner->info.timeout, history->bars++);
        return;
    }
}

/* A successor on the same host would be cut off too, so the job is not to wait for one. */
static void lower_minimum(job *owner) {
    FOR_EACH_WORKER (each, owner) {
        if (!is_suspect(each) || !is_optional(owner, each) || job_min_workers(owner) == 1)
            continue;
        owner->info.min_workers = job_min_workers(owner) - 1;
        owner->has_shrunk = true;
    }
}

bool expulsion_of_cut_off(core *self, job *stalled, worker_test *suspected) {
    link_history *history = &stalled->links.history;
    if (history->cut_since == 0)
        history->cut_since = self->now;
    mark_suspects(stalled, suspected);
    bool may_heal = self->now - history->cut_since <= stalled->info.timeout;
    if (!can_do_without_suspects(self, stalled, false) || (may_heal && would_lose_state(stalled)))
        return false;
    bar_suspected_host(self, stalled);
    lower_minimum(stalled);
    expel_suspects(self, stalled,
                   "was put out: its heartbeats pass, but its data does not; check the MTU and the "
                   "firewall of its host");
    return true;
}

void expulsion_review_newcomer(const core *self, const job *owner, worker *newcomer) {
    const link_history *history = &owner->links.history;
    newcomer->links.is_barred =
        self->now < history->barred_until && !*owner->info.shortage &&
        !worker_is_member(newcomer) && !newcomer->holds_state &&
        strcmp(describe_host(newcomer).text, history->barred_host.text) == 0;
}
