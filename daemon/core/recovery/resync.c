/* Rebuilds a job's generation and last commit from its workers' Rejoins. A step stores no commit,
 * so the last is the furthest that any worker of the newest generation knows of. */
#include "daemon/core/recovery/resync.h"

#include <math.h>

#include "daemon/core/generation/generation.h"
#include "daemon/core/generation/groups.h"
#include "daemon/core/generation/routes.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/rank_slot.h"
#include "daemon/core/state/records.h"

static bool lists(const uint32_t *ranks, size_t count, uint32_t rank) {
    for (size_t i = 0; i < count; i++)
        if (ranks[i] == rank)
            return true;
    return false;
}

static Hpd__Worker__Role role_in(const Hpd__Rejoin *report, uint32_t rank) {
    if (lists(report->active_set, report->n_active_set, rank))
        return HPD__WORKER__ROLE__ACTIVE;
    return lists(report->donors, report->n_donors, rank) ? HPD__WORKER__ROLE__DONOR
                                                         : HPD__WORKER__ROLE__STANDBY;
}

/* A commit needs every member's vote, so one that is a commit behind has voted for it. */
bool resync_finds_state(const core_job *job, uint32_t rank, const Hpd__Rejoin *report) {
    const Hpd__Decision *last = job->info.last_commit;
    if (report->last_commit &&
        decision_is_for(last, report->last_commit->generation, report->last_commit->number))
        return report->holds_state;
    return decision_is_for(last, report->generation, decision_number(report->last_commit) + 1) &&
           report->is_linked && decision_leaves_state_with(last, rank);
}

/* Takes a generation that is newer than any that hpd knows, and awaits all its members. */
static void adopt_generation(core *self, core_job *job, const Hpd__Rejoin *report) {
    job->generation.epoch = report->generation->epoch;
    job->generation.counter = report->generation->counter;
    job->generation.daemon = report->generation->daemon;
    job->info.last_commit = job_replace_message(job->info.last_commit, report->last_commit);
    FOR_EACH_WORKER (each, job) {
        each->info.role = role_in(report, each->info.rank);
        if (!worker_is_member(each) || each->token != 0 || each->has_exited)
            continue;
        each->info.state = HPD__WORKER__STATE__JOINED;
        each->is_awaited = true;
        each->heard_at = self->now;
    }
}

void resync_take_report(core *self, core_job *job, core_worker *reporter,
                        const Hpd__Rejoin *report) {
    if (job->info.state == HPD__JOB__STATE__FORMING && report->generation) {
        job->info.state = HPD__JOB__STATE__RUNNING;
        job->info.is_rebuilt = true;
        job->resync_ends_at = self->now + self->config.lease;
    }
    reporter->is_awaited = false;
    reporter->rejoin_report = job_replace_message(reporter->rejoin_report, report);
    bool is_new = generation_is_after(report->generation, &job->generation);
    if (is_new)
        adopt_generation(self, job, report);
    else if (generation_equal(report->generation, &job->generation) &&
             decision_number(report->last_commit) > decision_number(job->info.last_commit))
        job->info.last_commit = job_replace_message(job->info.last_commit, report->last_commit);

    /* A loss may be noted before the resync ends, and must find the job in its phase. */
    const Hpd__Decision *last = job->info.last_commit;
    if (last && last->phase > job->info.phase)
        job->info.phase = last->phase;
    if (report->generation && report->n_active_set < job->info.world_size &&
        job->info.phase == HPD__PHASE__SETTING_UP)
        job->info.phase = HPD__PHASE__PROTECTED;
    if (is_new) /* or another restart would find a job that is yet to start */
        records_store_all(self, job);
    update_send_held(self->out, reporter->peer, 0, true);
}

static bool is_awaited(const core_worker *worker) {
    return worker->is_awaited;
}

static bool keeps_its_links(const core_job *job, const core_worker *member) {
    return member->rejoin_report && member->rejoin_report->is_linked &&
           generation_equal(member->rejoin_report->generation, &job->generation);
}

static void restore_member(core_job *job, core_worker *reporter) {
    const Hpd__Rejoin *report = reporter->rejoin_report;
    reporter->holds_state = resync_finds_state(job, reporter->info.rank, report);
    if (!keeps_its_links(job, reporter))
        return;
    if (report->place && report->place->shm_domain < job->info.world_size) {
        reporter->info.shm_domain = report->place->shm_domain;
        job_set_text(&reporter->info.endpoint, report->place->endpoint);
    }
    job->links.between_domains = report->between_domains;
    for (size_t i = 0; i < report->n_groups; i++)
        groups_restore(job, report->groups[i]);
}

/* Brings the job up to its last commit, and restores its roles, links and groups. Donors have done
 * their part once their generation has committed anything. */
static void restore_generation(core_job *job) {
    const Hpd__Decision *last = job->info.last_commit;
    if (last) {
        job_jump_to_step(job, last->steps_done);
        job->info.is_stopped = job->info.is_stopped || last->is_stopped;
        bool was_paused = job->may_be_running && last->is_paused;
        job->info.is_paused = !job->info.is_stopped && (job->info.is_paused || was_paused);
        if (last->steps_done > job->info.furthest_step) {
            job->info.furthest_step = last->steps_done;
            job->info.recoveries = 0;
        }
    }
    FOR_EACH_WORKER (each, job)
        if (job_generation_has_committed(job) && each->info.role == HPD__WORKER__ROLE__DONOR)
            each->info.role = HPD__WORKER__ROLE__STANDBY;
    groups_reset(job);
    FOR_EACH_WORKER (each, job)
        if (each->rejoin_report)
            restore_member(job, each);
    routes_summarize(job);
}

typedef struct member_counts {
    uint32_t expected; /* members that have not left */
    uint32_t linked;
    uint32_t holding;
} member_counts;

static member_counts count_members(const core_job *job) {
    member_counts found = {0};
    FOR_EACH_WORKER (each, job) {
        if (!worker_is_member(each) || each->info.state == HPD__WORKER__STATE__LEFT)
            continue;
        found.expected++;
        found.linked += worker_is_present(each) && keeps_its_links(job, each);
        found.holding += worker_is_present(each) && each->holds_state;
    }
    return found;
}

/* Decides whether the restored generation can go on. Links between workers outlast hpd, so one
 * that has all its members does. */
static void judge_generation(core *self, core_job *job) {
    member_counts found = count_members(job);
    bool is_linked = found.linked == found.expected;
    bool needs_hpd = job->info.route == HPD__ROUTE__BROKER && found.expected > 1;
    if (job_is_protected(job)) {
        bool is_whole =
            is_linked && found.holding == found.expected && job_generation_has_committed(job);
        if ((!is_whole || needs_hpd) && !job_needs_reconfiguration(job))
            failure_format(&job->reconfiguration, "hpd has restarted");
    } else if (job->info.phase == HPD__PHASE__CLOSING) {
        return;
    } else if (job_needs_reconfiguration(job)) {
        failure loss = job->reconfiguration;
        reconfigure_links(self, job, NO_RANK, loss.text);
    } else if (found.linked == 0 && job_count(job, worker_is_present) == job->info.world_size) {
        generation_start(self, job, "hpd has restarted");
    } else if (!is_linked || needs_hpd) {
        phrase cause = phrase_format(
            "hpd restarted while %s, which only a job with a trainer survives",
            is_linked ? "it carried the job's collectives" : "the workers were linking");
        reconfigure_links(self, job, NO_RANK, cause.text);
    }
}

/* Restores a job that was running, and counts the workers that have not reported as lost. */
static void end_running(core *self, core_job *job) {
    double absence = 0;
    FOR_EACH_WORKER (each, job)
        absence = each->rejoin_report ? fmax(absence, each->rejoin_report->absence) : absence;
    restore_generation(job);
    events_add(self, job,
               (event_details){.kind = HPD__EVENT__KIND__RESTARTED,
                               .rank = NO_RANK,
                               .holds_job_up = true,
                               .age = absence},
               "hpd has restarted%s, and %u workers have reported",
               job->info.is_rebuilt ? " without its state" : "",
               job_count(job, worker_is_present) - job_count(job, is_awaited));
    FOR_EACH_WORKER (each, job) {
        if (!each->is_awaited)
            continue;
        each->may_return = true;
        departure_lose(self, job, each, "did not report after hpd restarted");
    }
    job->short_since = self->now;
}

static bool is_expected(const core_worker *slot) {
    return worker_is_present(slot) || slot->info.state == HPD__WORKER__STATE__RESERVED;
}

/* Whether a job without a trainer has yet to hear from launchers if it can start over. */
static bool awaits_launchers(const core *self, const core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (job->info.phase == HPD__PHASE__SETTING_UP && rank_slot_awaits_launcher(self, each))
            return true;
    return false;
}

void resync_check(core *self, core_job *job) {
    bool is_forming = job->info.state == HPD__JOB__STATE__FORMING;
    bool is_complete =
        is_forming ? job_count(job, is_expected) > 0 : job_count(job, is_awaited) == 0;
    /* A launcher's word that its workers are gone must not end the resync before one reports. */
    is_complete = is_complete &&
                  (is_forming || (job_count(job, is_expected) > 0 && !awaits_launchers(self, job)));
    if (!is_complete && self->now < job->resync_ends_at)
        return;
    job->resync_ends_at = 0;
    if (is_forming && !is_complete)
        lifecycle_fail(self, job, "hpd stopped before the job had started");
    if (!is_forming)
        end_running(self, job);
    FOR_EACH_WORKER (each, job)
        if (job_is_live(job) && worker_is_present(each))
            rank_slot_send_joined(self, job, each, 0);
    uint64_t counter = job->generation.counter;
    if (job->info.state == HPD__JOB__STATE__RUNNING)
        judge_generation(self, job);
    FOR_EACH_WORKER (each, job)
        each->rejoin_report = job_replace_message(each->rejoin_report, NULL);
    if (job->info.state != HPD__JOB__STATE__RUNNING ||
        (job_needs_reconfiguration(job) && job_is_protected(job)))
        return;
    events_record_costs(self, job, job->info.steps_done);
    records_store_all(self, job);
    if (counter == job->generation.counter)
        generation_send(self, job, NULL);
}
