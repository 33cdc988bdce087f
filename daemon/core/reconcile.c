/* Decides when a job that has started is reconfigured, waits for workers, and ends. */
#include "daemon/core/reconcile.h"

#include <stdlib.h>

#include "daemon/core/commit/vote.h"
#include "daemon/core/generation/active_set.h"
#include "daemon/core/generation/generation.h"
#include "daemon/core/generation/startup.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/recovery/resync.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/rank_slot.h"
#include "daemon/core/state/records.h"

/* How long a worker that has lost only its connection takes to be back, at most. */
static const double RECONNECTION_SECONDS = 1;

/* Workers that freeze together are lost one by one. One that is heard so long after the loss of
 * another was not frozen with it. */
static const double OUTLIVING_SECONDS = 2;

static bool may_be_alive(const core_worker *slot) {
    return slot->info.state == HPD__WORKER__STATE__LOST && !slot->has_exited &&
           !slot->info.is_expelled;
}

/* Whether the slot has a worker or may get one. A launcher would have told of a death. */
static bool may_come(const core_worker *slot) {
    return worker_is_present(slot) || rank_slot_is_promised(slot) ||
           (may_be_alive(slot) && slot->launcher) ||
           (slot->info.state == HPD__WORKER__STATE__LOST && slot->may_return);
}

void reconcile_give_up(core *self, core_job *job, const char *reason) {
    if (*job->info.shortage && !job_is_resyncing(job) &&
        !active_set_is_possible(job, job_count(job, may_come), &(failure){""}))
        lifecycle_fail(self, job, "%s; %s", job->cause.text, reason);
}

/* Whether a worker that has outlived the lost one holds the same part of the state. */
static bool has_live_copy(const core *self, const core_job *job, const core_worker *lost) {
    double outlived_at = lost->heard_at + self->config.lease + OUTLIVING_SECONDS;
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each) && each->holds_state && each->held_part != 0 &&
            each->held_part == lost->held_part && each->heard_at > outlived_at)
            return self->now >= job->awaits_holders_until;
    return false;
}

/* Whether the worker is known to hold no state, for which it must have reported to this hpd. */
static bool holds_nothing(const core_worker *slot) {
    return slot->joined_at > 0 && !slot->holds_state;
}

bool reconcile_can_spare(const core *self, const core_job *job, const core_worker *slot) {
    if (slot->info.state != HPD__WORKER__STATE__LOST || job_is_resyncing(job))
        return false;
    if (job->info.state == HPD__JOB__STATE__FORMING)
        return !job->may_be_running;
    if (job_generation_has_committed(job))
        return !worker_is_member(slot); /* the job has gone on without it */
    return job_is_protected(job) && (holds_nothing(slot) || has_live_copy(self, job, slot));
}

static bool may_bring_state_back(const core_worker *slot) {
    return may_come(slot) && !worker_is_present(slot) && slot->may_return;
}

static bool is_setting_up(const core_worker *slot) {
    return worker_is_present(slot) && !slot->is_ready;
}

/* Whether a lost worker may hold state that no other does, and its launcher vouches that it is
 * alive, and so only frozen or cut off for now. */
static bool may_keep_only_copy(const core *self, const core_job *job, const core_worker *slot) {
    bool is_vouched_for =
        slot->launcher && self->now - slot->launcher_heard_at < self->config.lease;
    if (!may_be_alive(slot) || !slot->may_return || !is_vouched_for || holds_nothing(slot))
        return false;
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each) && each->holds_state &&
            (slot->held_part == 0 || each->held_part == slot->held_part))
            return false;
    return true;
}

/* Whether a job that could go on is about to have more of its state to go on with. */
static bool awaits_more_state(const core *self, const core_job *job) {
    if (!job->info.last_commit && job_count(job, is_setting_up) > 0)
        return self->now - job->short_since < job->info.timeout;
    FOR_EACH_WORKER (each, job)
        if (may_keep_only_copy(self, job, each) && !job->info.is_stopped &&
            self->now - job->short_since < job->info.timeout)
            return true;
    return self->now < job->awaits_holders_until && job_count(job, may_bring_state_back) > 0;
}

static const char *describe_end_of_wait(const core_job *job) {
    if (job->info.is_stopped)
        return "the job is to stop, and so waits no longer";
    return job->info.last_commit ? "the job has enough workers again" : "the job has started";
}

/* Starts a job that is short of workers again once it has them, or fails it. */
static void reconcile_waiting(core *self, core_job *job) {
    failure shortage;
    free(active_set_choose(job, &shortage));
    if (!*shortage.text && !awaits_more_state(self, job)) {
        generation_start(self, job, describe_end_of_wait(job));
        return;
    }
    if (*shortage.text)
        job_set_text(&job->info.shortage, shortage.text);
    bool may_reconnect =
        job_count(job, may_be_alive) > 0 && self->now - job->disconnected_at < RECONNECTION_SECONDS;
    if (job_count(job, may_come) == 0 && !may_reconnect)
        lifecycle_fail(self, job, "%s, and no worker is left", job->cause.text);
    else if (job->info.is_stopped && *shortage.text)
        lifecycle_fail(self, job, "it was stopped while it had %s", shortage.text);
    else if (self->now - job->short_since > job->info.timeout)
        lifecycle_fail(self, job, "%s; it has waited %g s (HP_TIMEOUT) with %s", job->cause.text,
                       job->info.timeout, job->info.shortage);
}

static bool is_written_off(const core_worker *slot) {
    return slot->may_shrink && slot->has_exited && !slot->may_restart;
}

/* Lowers the minimum of a job that was given none: it waits for restarts, and goes on when they are
 * used up. */
static void shrink(core *self, core_job *job) {
    uint32_t left = job->info.world_size - job_count(job, is_written_off);
    bool has_own_minimum = job->info.min_workers > 0 && !job->has_shrunk;
    if (has_own_minimum || left == 0 || left >= job_min_workers(job))
        return;
    job->info.min_workers = left;
    job->has_shrunk = true;
    records_store_job(self, job);
}

static void reconcile_protected(core *self, core_job *job) {
    shrink(self, job);
    if (job_needs_reconfiguration(job))
        generation_start(self, job, job->reconfiguration.text);
    if (*job->info.shortage)
        reconcile_waiting(self, job);
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each) && each->info.is_draining && !worker_is_member(each) &&
            !each->holds_state && !*job->info.shortage)
            departure_dismiss(self, job, each, "was drained");
}

static void reconcile_unprotected(core *self, core_job *job) {
    *job->reconfiguration.text = '\0';
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each) && !worker_is_member(each))
            departure_dismiss(self, job, each, "is not needed, as the job takes no more workers");
    if (job_count(job, worker_is_present) == 0)
        lifecycle_finish(self, job);
}

void reconcile_job(core *self, core_job *job) {
    if (job_is_live(job) && job_is_resyncing(job))
        resync_check(self, job);
    if (!job_is_live(job) || job_is_resyncing(job))
        return;
    if (job->info.state == HPD__JOB__STATE__FORMING) {
        startup_reconcile(self, job);
        return;
    }
    if (!job_needs_reconfiguration(job) || !job_is_protected(job))
        vote_check(self, job);
    if (job_is_protected(job))
        reconcile_protected(self, job);
    else if (job->info.state == HPD__JOB__STATE__RUNNING)
        reconcile_unprotected(self, job);
}
