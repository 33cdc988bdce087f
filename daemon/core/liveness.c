/* Finds out who is dead, and gives every wait its deadline. */
#include "daemon/core/handlers.h"

/* A longer gap between ticks means that hpd itself was stopped, and could hear nobody. */
static const double LONGEST_TICK_GAP = 1.0;

static bool is_connected(const worker *candidate) {
    return candidate->info.state == HPD__WORKER__STATE__JOINED ||
           candidate->info.state == HPD__WORKER__STATE__RESERVED;
}

static bool has_not_joined(const worker *candidate) {
    return candidate->info.state != HPD__WORKER__STATE__JOINED;
}

bool liveness_heartbeat(call *from) {
    if (*from->request->heartbeat->fault)
        job_fail(from->core, from->job, "%s", from->request->heartbeat->fault);
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}

void liveness_peer_lost(core *self, peer_id peer) {
    for (size_t i = 0; i < self->jobs.count; i++) {
        job *owner = self->jobs.items[i];
        for (uint32_t rank = 0; rank < owner->info.world_size; rank++) {
            worker *member = &owner->workers[rank];
            if (member->peer != peer || !is_connected(member))
                continue;
            const char *fate =
                has_not_joined(member) ? "lost its launcher" : "died or lost its connection to hpd";
            job_remove_worker(self, owner, member, HPD__WORKER__STATE__LOST, fate);
        }
    }
}

/* A send to a closed connection fails, so a probe finds a dead peer before its lease ends.
 * Launchers have no lease, and are only probed. */
static void check_worker(core *self, job *owner, worker *member) {
    double lease = self->config.lease;
    double patience = 2 * lease / WIRE_HEARTBEATS_PER_LEASE;
    double silence = self->now - member->heard_at;
    if (member->info.state == HPD__WORKER__STATE__JOINED && silence > lease) {
        phrase fate = phrase_format("was silent for %g s: stopped, or cut off from hpd", lease);
        job_remove_worker(self, owner, member, HPD__WORKER__STATE__LOST, fate.text);
    } else if (silence > patience && self->now - member->probed_at > patience) {
        member->probed_at = self->now;
        update_send_done(self->out, member->peer, 0);
    }
}

static void check_job(core *self, job *checked) {
    for (uint32_t rank = 0; rank < checked->info.world_size; rank++)
        if (is_connected(&checked->workers[rank]))
            check_worker(self, checked, &checked->workers[rank]);
    /* A job has no timeout until somebody waits in it. */
    if (checked->info.state == HPD__JOB__STATE__FORMING && checked->timeout > 0 &&
        self->now - checked->first_joined_at > checked->timeout)
        job_fail(self, checked, "%s did not join within %g s (HP_TIMEOUT)",
                 job_list_ranks(checked, has_not_joined).text, checked->timeout);
    linking_check(self, checked);
    deadlock_check(self, checked);
    vote_check(self, checked);
}

static void excuse_silence(job *excused, double now) {
    for (uint32_t rank = 0; rank < excused->info.world_size; rank++)
        excused->workers[rank].heard_at = now;
}

void liveness_tick(core *self) {
    bool was_stopped = self->now - self->ticked_at > LONGEST_TICK_GAP;
    self->ticked_at = self->now;
    for (size_t i = 0; i < self->jobs.count; i++) {
        if (was_stopped)
            excuse_silence(self->jobs.items[i], self->now);
        check_job(self, self->jobs.items[i]);
    }
}
