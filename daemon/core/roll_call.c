/* Finds out from its workers where a job stood when hpd stopped. A step stores no commit, so the
 * last is the furthest that any worker of the newest generation knows of. */
#include <math.h>

#include "daemon/core/handlers.h"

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
bool roll_call_finds_state(const job *owner, uint32_t rank, const Hpd__Rejoin *report) {
    const Hpd__Decision *last = owner->info.last_commit;
    if (report->last_commit &&
        decision_is_for(last, report->last_commit->generation, report->last_commit->number))
        return report->holds_state;
    return decision_is_for(last, report->generation, decision_number(report->last_commit) + 1) &&
           report->is_linked && decision_leaves_state_with(last, rank);
}

static void adopt_generation(core *self, job *called, const Hpd__Rejoin *report) {
    called->generation.epoch = report->generation->epoch;
    called->generation.counter = report->generation->counter;
    called->generation.daemon = report->generation->daemon;
    called->info.last_commit = job_replace_message(called->info.last_commit, report->last_commit);
    FOR_EACH_WORKER (each, called) {
        each->info.role = role_in(report, each->info.rank);
        if (!worker_is_member(each) || each->token != 0 || each->has_exited)
            continue;
        each->info.state = HPD__WORKER__STATE__JOINED;
        each->is_awaited = true;
        each->heard_at = self->now;
    }
}

void roll_call_take(core *self, job *called, worker *reporter, const Hpd__Rejoin *report) {
    if (called->info.state == HPD__JOB__STATE__FORMING && report->generation) {
        called->info.state = HPD__JOB__STATE__RUNNING;
        called->info.is_rebuilt = true;
        called->roll_call_ends = self->now + self->config.lease;
    }
    reporter->is_awaited = false;
    reporter->news = job_replace_message(reporter->news, report);
    bool is_news = generation_is_after(report->generation, &called->generation);
    if (is_news)
        adopt_generation(self, called, report);
    else if (generation_equal(report->generation, &called->generation) &&
             decision_number(report->last_commit) > decision_number(called->info.last_commit))
        called->info.last_commit =
            job_replace_message(called->info.last_commit, report->last_commit);

    /* A loss may be noted before the roll call ends, and must find the job in its phase. */
    const Hpd__Decision *last = called->info.last_commit;
    if (last && last->phase > called->info.phase)
        called->info.phase = last->phase;
    if (report->generation && report->n_active_set < called->info.world_size &&
        called->info.phase == HPD__PHASE__SETTING_UP)
        called->info.phase = HPD__PHASE__PROTECTED;
    if (is_news) /* or another restart would find a job that is yet to start */
        records_store_all(self, called);
    update_send_held(self->out, reporter->peer, 0, true);
}

static bool is_awaited(const worker *candidate) {
    return candidate->is_awaited;
}

static bool keeps_its_links(const job *called, const worker *member) {
    return member->news && member->news->is_linked &&
           generation_equal(member->news->generation, &called->generation);
}

static void take_news(job *called, worker *reporter) {
    const Hpd__Rejoin *news = reporter->news;
    reporter->holds_state = roll_call_finds_state(called, reporter->info.rank, news);
    if (!keeps_its_links(called, reporter))
        return;
    if (news->place && news->place->shm_domain < called->info.world_size) {
        reporter->info.shm_domain = news->place->shm_domain;
        job_set_text(&reporter->info.endpoint, news->place->endpoint);
    }
    called->links.between_domains = news->between_domains;
    for (size_t i = 0; i < news->n_groups; i++)
        groups_restore(called, news->groups[i]);
}

/* Donors have done their part once their generation has committed anything. */
static void restore_generation(job *called) {
    const Hpd__Decision *last = called->info.last_commit;
    if (last) {
        job_jump_to_step(called, last->steps_done);
        called->info.is_stopped = called->info.is_stopped || last->is_stopped;
        bool was_paused = called->may_be_running && last->is_paused;
        called->info.is_paused = !called->info.is_stopped && (called->info.is_paused || was_paused);
        if (last->steps_done > called->info.furthest_step) {
            called->info.furthest_step = last->steps_done;
            called->info.recoveries = 0;
        }
    }
    FOR_EACH_WORKER (each, called)
        if (job_is_settled(called) && each->info.role == HPD__WORKER__ROLE__DONOR)
            each->info.role = HPD__WORKER__ROLE__STANDBY;
    groups_reset(called);
    FOR_EACH_WORKER (each, called)
        if (each->news)
            take_news(called, each);
    linking_sum_up(called);
}

typedef struct muster {
    uint32_t expected; /* members that have not left */
    uint32_t linked;
    uint32_t holding;
} muster;

static muster count_members(const job *called) {
    muster found = {0};
    FOR_EACH_WORKER (each, called) {
        if (!worker_is_member(each) || each->info.state == HPD__WORKER__STATE__LEFT)
            continue;
        found.expected++;
        found.linked += worker_is_present(each) && keeps_its_links(called, each);
        found.holding += worker_is_present(each) && each->holds_state;
    }
    return found;
}

/* Links between workers outlast hpd, so a generation that has all its members goes on. */
static void judge_generation(core *self, job *called) {
    muster found = count_members(called);
    bool is_linked = found.linked == found.expected;
    bool needs_hpd = called->info.route == HPD__ROUTE__BROKER && found.expected > 1;
    if (job_is_protected(called)) {
        bool is_whole = is_linked && found.holding == found.expected && job_is_settled(called);
        if ((!is_whole || needs_hpd) && !*called->upheaval.text)
            failure_format(&called->upheaval, "hpd has restarted");
    } else if (called->info.phase == HPD__PHASE__CLOSING) {
        return;
    } else if (*called->upheaval.text) {
        failure loss = called->upheaval;
        recovery_relink(self, called, NO_RANK, loss.text);
    } else if (found.linked == 0 &&
               job_count(called, worker_is_present) == called->info.world_size) {
        generation_start(self, called, "hpd has restarted");
    } else if (!is_linked || needs_hpd) {
        phrase cause = phrase_format(
            "hpd restarted while %s, which only a job with a trainer survives",
            is_linked ? "it carried the job's collectives" : "the workers were linking");
        recovery_relink(self, called, NO_RANK, cause.text);
    }
}

static void end_running(core *self, job *called) {
    double absence = 0;
    FOR_EACH_WORKER (each, called)
        absence = each->news ? fmax(absence, each->news->absence) : absence;
    restore_generation(called);
    events_add(
        self, called,
        (occurrence){
            .kind = HPD__EVENT__KIND__RESTARTED, .rank = NO_RANK, .lasts = true, .age = absence},
        "hpd has restarted%s, and %u workers have reported",
        called->info.is_rebuilt ? " without its state" : "",
        job_count(called, worker_is_present) - job_count(called, is_awaited));
    FOR_EACH_WORKER (each, called) {
        if (!each->is_awaited)
            continue;
        each->may_return = true;
        departure_lose(self, called, each, "did not report after hpd restarted");
    }
    called->short_since = self->now;
}

static bool is_expected(const worker *slot) {
    return worker_is_present(slot) || slot->info.state == HPD__WORKER__STATE__RESERVED;
}

/* Whether such a job can start over is for its launchers to say. */
static bool awaits_launchers(const core *self, const job *called) {
    FOR_EACH_WORKER (each, called)
        if (called->info.phase == HPD__PHASE__SETTING_UP && launch_is_unheard(self, each))
            return true;
    return false;
}

void roll_call_check(core *self, job *called) {
    bool is_forming = called->info.state == HPD__JOB__STATE__FORMING;
    bool is_complete =
        is_forming ? job_count(called, is_expected) > 0 : job_count(called, is_awaited) == 0;
    /* Or a launcher's word that its workers are gone would end it before the first has reported. */
    is_complete =
        is_complete &&
        (is_forming || (job_count(called, is_expected) > 0 && !awaits_launchers(self, called)));
    if (!is_complete && self->now < called->roll_call_ends)
        return;
    called->roll_call_ends = 0;
    if (is_forming && !is_complete)
        job_fail(self, called, "hpd stopped before the job had started");
    if (!is_forming)
        end_running(self, called);
    FOR_EACH_WORKER (each, called)
        if (job_is_live(called) && worker_is_present(each))
            membership_send_joined(self, called, each, 0);
    uint64_t counter = called->generation.counter;
    if (called->info.state == HPD__JOB__STATE__RUNNING)
        judge_generation(self, called);
    FOR_EACH_WORKER (each, called)
        each->news = job_replace_message(each->news, NULL);
    if (called->info.state != HPD__JOB__STATE__RUNNING ||
        (*called->upheaval.text && job_is_protected(called)))
        return;
    events_settle(self, called, called->info.steps_done);
    records_store_all(self, called);
    if (counter == called->generation.counter)
        generation_send(self, called, NULL);
}
