/* Assigns and vacates rank slots, and reads the launchers' promises for them. */
#include "daemon/core/state/rank_slot.h"

#include <math.h>

bool rank_slot_is_promised(const core_worker *slot) {
    if (slot->info.state == HPD__WORKER__STATE__RESTARTING)
        return slot->launcher && slot->may_start_over;
    return slot->info.state == HPD__WORKER__STATE__RESERVED ||
           (slot->info.state == HPD__WORKER__STATE__LOST && slot->may_restart);
}

bool rank_slot_will_be_filled(const core *self, const core_worker *slot) {
    return rank_slot_is_promised(slot) && self->now - slot->launcher_heard_at < self->config.lease;
}

/* An hpd without its state knows neither the ticket nor the token of a worker that is awaited. */
bool rank_slot_awaits_launcher(const core *self, const core_worker *slot) {
    return isinf(slot->launcher_heard_at) && (slot->info.ticket != 0 || slot->token == 0) &&
           self->now - self->started_at < self->config.lease;
}

bool rank_slot_is_free(const core *self, const core_worker *slot) {
    return !worker_is_present(slot) && slot->info.state != HPD__WORKER__STATE__RESERVED &&
           !rank_slot_will_be_filled(self, slot);
}

core_worker *rank_slot_find_free(const core *self, const core_job *job) {
    core_worker *found = NULL;
    FOR_EACH_WORKER (each, job)
        if (rank_slot_is_free(self, each) && (!found || (found->may_return && !each->may_return)))
            found = each;
    return found;
}

void rank_slot_vacate(core_worker *slot) {
    worker_forget_reports(slot);
    slot->info.state = HPD__WORKER__STATE__VACANT;
    slot->info.is_draining = false;
    slot->info.is_expelled = false;
    slot->info.pid = 0;
    job_set_text(&slot->info.fate, NULL);
    slot->rejoin_report = job_replace_message(slot->rejoin_report, NULL);
    *slot = (core_worker){.info = slot->info,
                          .timing = slot->timing,
                          .launcher = slot->launcher,
                          .launcher_heard_at = slot->launcher_heard_at,
                          .may_restart = slot->may_restart,
                          .may_start_over = slot->may_start_over,
                          .may_shrink = slot->may_shrink};
}

void rank_slot_assign(core_rpc *rpc, core_worker *slot, const Hpd__Join *join) {
    Hpd__Job *info = &rpc->job->info;
    if (slot->info.state != HPD__WORKER__STATE__RESERVED || join->ticket != 0)
        slot->info.ticket = join->ticket;
    slot->info.state = HPD__WORKER__STATE__JOINED;
    slot->info.pid = join->pid;
    slot->info.cpu_set = join->cpu_set;
    slot->info.memory_group = join->memory_group;
    slot->info.shm_namespace = join->shm_namespace;
    slot->info.fd_socket = join->fd_socket;
    job_set_text(&slot->info.address, join->address);
    job_set_text(&slot->info.link_key, rpc->core->config.trusts_network ? NULL : join->link_key);
    job_set_text(&slot->info.host, join->host);
    job_set_text(&slot->info.kernels, join->kernels);
    job_set_text(&slot->info.device, join->device);
    job_set_text(&slot->info.device_model, *join->device ? join->device_model : NULL);
    slot->info.device_memory = *join->device ? join->device_memory : 0;
    job_set_text(&slot->info.fate, NULL);
    slot->token = join->token;
    slot->peer = rpc->peer;
    slot->may_return = false;
    slot->joined_at = rpc->core->now;
    slot->heard_at = rpc->core->now;

    if (info->state != HPD__JOB__STATE__FORMING)
        return;
    if (info->timeout == 0) {
        rpc->job->first_joined_at = rpc->core->now;
        job_set_text(&info->release, join->release);
        info->arithmetic = join->arithmetic;
    }
    if (info->timeout == 0 || join->timeout < info->timeout)
        info->timeout = join->timeout;
    if (join->min_workers > info->min_workers)
        info->min_workers = join->min_workers;
}

void rank_slot_send_joined(core *self, const core_job *job, const core_worker *worker,
                           uint64_t request_id) {
    Hpd__RankSlot slot = HPD__RANK_SLOT__INIT;
    slot.job = job->info.id;
    slot.rank = worker->info.rank;
    slot.token = worker->token;
    slot.connection = worker->connection;
    Hpd__Joined answer = HPD__JOINED__INIT;
    answer.rank_slot = &slot;
    answer.lease = self->config.lease;
    answer.wants_registry = job->info.is_rebuilt;
    update_send(self->out, worker->peer, request_id, WIRE_REPLY(JOINED, joined, &answer));
}

void rank_slot_notify_launchers(core *self, const core_job *job) {
    peer_id told = 0;
    FOR_EACH_WORKER (each, job) {
        if (each->launcher != told)
            update_send_done(self->out, each->launcher, 0);
        told = each->launcher;
    }
}
