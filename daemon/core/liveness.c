/* Finds the workers that have died or fallen silent, and drives the other checks of each tick. */
#include "daemon/core/liveness.h"

#include "daemon/core/generation/routes.h"
#include "daemon/core/linking.h"
#include "daemon/core/reconcile.h"
#include "daemon/core/recovery/deadlock.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/recovery/expulsion.h"
#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/state/lifecycle.h"

/* A longer gap between ticks means that hpd itself was stopped, and could hear nobody. */
static const double LONGEST_TICK_GAP = 1.0;

static bool is_connected(const core_worker *worker) {
    return (worker_is_present(worker) && !worker->is_awaited) ||
           worker->info.state == HPD__WORKER__STATE__RESERVED;
}

/* Whether the worker's wait is put off on purpose, so that its own deadline is not to run. */
static bool is_held(const core_job *job, const core_worker *waiter) {
    return job_is_resyncing(job) || job->round.is_held ||
           (job->info.state == HPD__JOB__STATE__RUNNING && !worker_is_member(waiter));
}

bool liveness_handle_heartbeat(core_rpc *rpc) {
    const Hpd__Heartbeat *beat = rpc->request->heartbeat;
    core_job *job = rpc->job;
    uint32_t rank = rpc->worker->info.rank;
    expulsion_review_newcomer(rpc->core, job, rpc->worker);
    if (*beat->fault)
        departure_fault(rpc->core, job, rpc->worker, beat->fault);
    else if (*beat->broken_link && worker_is_member(rpc->worker) &&
             job_runs_in(job, beat->generation))
        reconfigure_links(rpc->core, job, (int32_t)rank, beat->broken_link);
    else if (beat->asks_to_stop)
        lifecycle_request_stop(rpc->core, job, phrase_format("rank %u", rank).text);
    if (beat->abandons_step)
        reconfigure_to_stop(rpc->core, job);
    Hpd__Done done = HPD__DONE__INIT;
    done.is_held = is_held(job, rpc->worker);
    done.is_stopped = job->info.is_stopped;
    update_send(rpc->core->out, rpc->peer, rpc->request->id, WIRE_REPLY(DONE, done, &done));
    return true;
}

void liveness_peer_lost(core *self, peer_id peer) {
    for (size_t i = 0; i < self->jobs.count; i++) {
        core_job *job = self->jobs.items[i];
        bool is_touched = false;
        FOR_EACH_WORKER (each, job) {
            is_touched = is_touched || each->launcher == peer || each->peer == peer;
            if (each->launcher == peer) {
                each->launcher = 0;
                each->may_restart = false;
            }
            if (each->peer != peer || !is_connected(each))
                continue;
            job->disconnected_at = self->now;
            departure_lose(self, job, each,
                           worker_is_present(each) ? "died or lost its connection to hpd"
                                                   : "lost its launcher");
        }
        if (is_touched)
            reconcile_job(self, job);
    }
}

/* A send to a closed connection fails, so a probe finds a dead peer before its lease ends.
 * Launchers have no lease, and are only probed. */
static void check_worker(core *self, core_job *job, core_worker *member) {
    double lease = self->config.lease;
    double patience = 2 * lease / WIRE_HEARTBEATS_PER_LEASE;
    double silence = self->now - member->heard_at;
    if (worker_is_present(member) && silence > lease && !self->config.tolerates_silence) {
        phrase fate = phrase_format("was silent for %g s: stopped, or cut off from hpd", lease);
        member->may_return = true;
        departure_lose(self, job, member, fate.text);
    } else if (silence > patience && self->now - member->probed_at > patience) {
        member->probed_at = self->now;
        update_send_done(self->out, member->peer, 0);
    }
}

static void check_job(core *self, core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (is_connected(each))
            check_worker(self, job, each);
    reconcile_job(self, job);
    if (job_is_resyncing(job))
        return;
    linking_check(self, job);
    routes_watch_fallback(self, job);
    deadlock_check(self, job);
    if (job_needs_reconfiguration(job))
        reconcile_job(self, job);
}

/* Restarts a job's deadlines after hpd itself has been stopped. */
static void excuse_silence(core *self, core_job *job) {
    FOR_EACH_WORKER (each, job) {
        each->heard_at = self->now;
        each->stalled_at = 0;
    }
    job->disconnected_at = self->now;
    job->round.opened_at = self->now;
    job->links.opened_at = self->now;
    job->links.was_stopped = true;
    if (job_is_resyncing(job))
        job->resync_ends_at = self->now + self->config.lease;
}

void liveness_tick(core *self) {
    bool was_stopped = self->now - self->ticked_at > LONGEST_TICK_GAP;
    self->ticked_at = self->now;
    for (size_t i = 0; i < self->jobs.count; i++) {
        if (was_stopped)
            excuse_silence(self, self->jobs.items[i]);
        check_job(self, self->jobs.items[i]);
    }
}
