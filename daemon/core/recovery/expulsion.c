/* Decides whether a job can do without its suspected members, and expels them. */
#include "daemon/core/recovery/expulsion.h"

#include <math.h>
#include <string.h>

#include "daemon/core/generation/active_set.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"

static bool is_suspect(const core_worker *worker) {
    return worker->links.is_suspect;
}

static void mark_suspects(core_job *job, worker_test *suspected) {
    FOR_EACH_WORKER (each, job)
        each->links.is_suspect =
            worker_is_member(each) && worker_is_present(each) && suspected(each);
}

/* Before a job's first commit, none of its workers has said that it is ready. */
static bool would_remain(const core_job *job, const core_worker *worker) {
    return worker_is_present(worker) && !is_suspect(worker) &&
           (worker->is_ready || !job->info.last_commit);
}

static bool holds_spared_state(const core_worker *worker) {
    return worker_is_present(worker) && worker->holds_state && !is_suspect(worker);
}

static bool holds_suspected_state(const core_worker *worker) {
    return is_suspect(worker) && worker->holds_state;
}

/* Whether the job links for the first time. No program has come back from joining yet, so they can
 * all still set up as newcomers do. */
static bool is_first_linking(const core_job *job) {
    return job->info.state == HPD__JOB__STATE__RUNNING &&
           job->info.phase == HPD__PHASE__SETTING_UP && job->links.reports > 0;
}

/* Whether the slot's launcher lets a job that was given no minimum go on without it. */
static bool is_optional(const core_job *job, const core_worker *slot) {
    return slot->may_shrink && (job->info.min_workers == 0 || job->has_shrunk);
}

static bool can_do_without_suspects(const core *self, const core_job *job,
                                    bool counts_on_restarts) {
    if (self->config.tolerates_silence || job_count(job, is_suspect) == 0 ||
        (!job_is_protected(job) && !is_first_linking(job)))
        return false;
    if (job_count(job, holds_suspected_state) > 0 && job_count(job, holds_spared_state) == 0)
        return false;
    uint32_t remaining = 0;
    uint32_t excused = 0;
    FOR_EACH_WORKER (each, job) {
        remaining += would_remain(job, each);
        excused += job_is_protected(job) && !would_remain(job, each) &&
                   (is_optional(job, each) || (counts_on_restarts && each->may_restart));
    }
    return remaining > 0 && active_set_is_possible(job, remaining + excused, &(failure){""});
}

static bool has_spared_copy(const core_job *job, const core_worker *holder) {
    FOR_EACH_WORKER (each, job)
        if (holds_spared_state(each) && each->held_part != 0 &&
            each->held_part == holder->held_part)
            return true;
    return false;
}

static bool would_lose_state(const core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (holds_suspected_state(each) && !has_spared_copy(job, each))
            return true;
    return false;
}

static void expel_suspects(core *self, core_job *job, const char *fate) {
    job->info.phase = HPD__PHASE__PROTECTED;
    job->links.history.overdue = (overdue_wait){0};
    FOR_EACH_WORKER (each, job) {
        if (!is_suspect(each))
            continue;
        each->info.is_expelled = true;
        phrase reason = phrase_format("rank %u %s", each->info.rank, fate);
        Hpd__Refusal refusal = HPD__REFUSAL__INIT;
        refusal.reason = reason.text;
        refusal.is_expulsion = true;
        update_send(self->out, each->peer, 0, WIRE_REPLY(REFUSAL, refusal, &refusal));
        departure_lose(self, job, each, fate);
    }
}

static bool could_lose_a_member(const core *self, core_job *job) {
    bool could = false;
    FOR_EACH_WORKER (each, job)
        each->links.is_suspect = false;
    FOR_EACH_WORKER (each, job) {
        each->links.is_suspect = worker_is_member(each);
        could = could || can_do_without_suspects(self, job, true);
        each->links.is_suspect = false;
    }
    return could;
}

void expulsion_take_timeout(core *self, core_job *job, const char *message, bool stands_still) {
    if (job_is_protected(job) && job_needs_reconfiguration(job))
        return;
    if (!job_is_protected(job) || !could_lose_a_member(self, job)) {
        lifecycle_fail(self, job, "%s", message);
        return;
    }
    overdue_wait *overdue = &job->links.history.overdue;
    failure_format(&overdue->message, "%s", message);
    overdue->stands_still = stands_still;
    event_details stall = {.kind = HPD__EVENT__KIND__WAITING,
                           .rank = NO_RANK,
                           .holds_job_up = true,
                           .age = stands_still ? job->info.timeout : 0};
    events_add(self, job, stall, "the job links anew, to find a worker that is stuck");
    reconfigure_links(self, job, NO_RANK, message);
}

bool expulsion_of_stuck(core *self, core_job *job, worker_test *suspected) {
    mark_suspects(job, suspected);
    if (!can_do_without_suspects(self, job, true))
        return false;
    phrase fate = phrase_format("was put out: it is stuck, and has kept the others waiting for "
                                "more than %g s (HP_TIMEOUT)",
                                job->info.timeout);
    expel_suspects(self, job, fate.text);
    return true;
}

static phrase describe_host(const core_worker *placed) {
    return phrase_format("%s %s", placed->info.host, placed->info.address);
}

/* Bars newcomers from a suspect's host, for twice as long each time. A host that has lost an Echo
 * needs no bar, as a newcomer waits by itself until its Echo comes back. */
static void bar_suspected_host(const core *self, core_job *job) {
    link_history *history = &job->links.history;
    FOR_EACH_WORKER (each, job) {
        if (!is_suspect(each) || each->links.has_lost_echo)
            continue;
        history->barred_host = describe_host(each);
        history->barred_until = self->now + ldexp(job->info.timeout, history->bars++);
        return;
    }
}

/* Takes the suspects off the job's minimum. A successor on the same host would be cut off too, so
 * the job is not to wait for one. */
static void lower_minimum(core_job *job) {
    FOR_EACH_WORKER (each, job) {
        if (!is_suspect(each) || !is_optional(job, each) || job_min_workers(job) == 1)
            continue;
        job->info.min_workers = job_min_workers(job) - 1;
        job->has_shrunk = true;
    }
}

bool expulsion_of_cut_off(core *self, core_job *job, worker_test *suspected) {
    link_history *history = &job->links.history;
    if (history->cut_since == 0)
        history->cut_since = self->now;
    mark_suspects(job, suspected);
    bool may_recover = self->now - history->cut_since <= job->info.timeout;
    if (!can_do_without_suspects(self, job, false) || (may_recover && would_lose_state(job)))
        return false;
    bar_suspected_host(self, job);
    lower_minimum(job);
    expel_suspects(self, job,
                   "was put out: its heartbeats pass, but its data does not; check the MTU and the "
                   "firewall of its host");
    return true;
}

void expulsion_review_newcomer(const core *self, const core_job *job, core_worker *newcomer) {
    const link_history *history = &job->links.history;
    newcomer->links.is_barred =
        self->now < history->barred_until && !*job->info.shortage && !worker_is_member(newcomer) &&
        !newcomer->holds_state &&
        strcmp(describe_host(newcomer).text, history->barred_host.text) == 0;
}
