/* Finds out who is dead. */
#include "daemon/core/expulsion.h"
#include "daemon/core/handlers.h"

/* A longer gap between ticks means that hpd itself was stopped, and could hear nobody. */
static const double LONGEST_TICK_GAP = 1.0;

static bool is_connected(const worker *candidate) {
    return (worker_is_present(candidate) && !candidate->is_awaited) ||
           candidate->info.state == HPD__WORKER__STATE__RESERVED;
}

static bool is_held(const job *owner, const worker *waiter) {
    return owner->roll_call_ends > 0 || owner->ballot.is_held ||
           (owner->info.state == HPD__JOB__STATE__RUNNING && !worker_is_member(waiter));
}

bool liveness_heartbeat(call *from) {
    const Hpd__Heartbeat *beat = from->request->heartbeat;
    job *owner = from->job;
    uint32_t rank = from->worker->info.rank;
    expulsion_review_newcomer(from->core, owner, from->worker);
    if (*beat->fault)
        departure_fault(from->core, owner, from->worker, beat->fault);
    else if (*beat->broken_link && worker_is_member(from->worker) &&
             core_is_current(from->core, owner->info.id, beat->generation))
        recovery_relink(from->core, owner, (int32_t)rank, beat->broken_link);
    else if (beat->asks_to_stop)
        orders_stop(from->core, owner, phrase_format("rank %u", rank).text);
    if (beat->abandons_step)
        recovery_abandon_step(from->core, owner);
    Hpd__Done done = HPD__DONE__INIT;
    done.is_held = is_held(owner, from->worker);
    done.is_stopped = owner->info.is_stopped;
    update_send(from->core->out, from->peer, from->request->id, WIRE_REPLY(DONE, done, &done));
    return true;
}

void liveness_peer_lost(core *self, peer_id peer) {
    for (size_t i = 0; i < self->jobs.count; i++) {
        job *owner = self->jobs.items[i];
        bool is_touched = false;
        FOR_EACH_WORKER (each, owner) {
            is_touched = is_touched || each->launcher == peer || each->peer == peer;
            if (each->launcher == peer) {
                each->launcher = 0;
                each->may_restart = false;
            }
            if (each->peer != peer || !is_connected(each))
                continue;
            owner->disconnected_at = self->now;
            departure_lose(self, owner, each,
                           worker_is_present(each) ? "died or lost its connection to hpd"
                                                   : "lost its launcher");
        }
        if (is_touched)
            recovery_review(self, owner);
    }
}

/* A send to a closed connection fails, so a probe finds a dead peer before its lease ends.
 * Launchers have no lease, and are only probed. */
static void check_worker(core *self, job *owner, worker *member) {
    double lease = self->config.lease;
    double patience = 2 * lease / WIRE_HEARTBEATS_PER_LEASE;
    double silence = self->now - member->heard_at;
    if (worker_is_present(member) && silence > lease && !self->config.tolerates_silence) {
        phrase fate = phrase_format("was silent for %g s: stopped, or cut off from hpd", lease);
        member->may_return = true;
        departure_lose(self, owner, member, fate.text);
    } else if (silence > patience && self->now - member->probed_at > patience) {
        member->probed_at = self->now;
        update_send_done(self->out, member->peer, 0);
    }
}

static void check_job(core *self, job *checked) {
    FOR_EACH_WORKER (each, checked)
        if (is_connected(each))
            check_worker(self, checked, each);
    recovery_review(self, checked);
    if (checked->roll_call_ends > 0)
        return;
    linking_check(self, checked);
    linking_watch_fallback(self, checked);
    deadlock_check(self, checked);
    if (*checked->upheaval.text)
        recovery_review(self, checked);
}

static void excuse_silence(core *self, job *excused) {
    FOR_EACH_WORKER (each, excused) {
        each->heard_at = self->now;
        each->stalled_at = 0;
    }
    excused->disconnected_at = self->now;
    excused->ballot.opened_at = self->now;
    excused->links.opened_at = self->now;
    excused->links.was_stopped = true;
    if (excused->roll_call_ends > 0)
        excused->roll_call_ends = self->now + self->config.lease;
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
