/* Carries out `hpctl pause`, `resume`, `stop` and `drain`. The workers obey between two steps, at a
 * BOUNDARY vote. */
#include "daemon/core/orders.h"

#include "common/program/must.h"
#include "daemon/core/generation/active_set.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/state/access.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/records.h"

/* Whether the job has not begun to train. During a resync hpd cannot be sure of that. */
static bool has_nothing_to_save(const core_job *job) {
    bool has_trained = job->info.phase != HPD__PHASE__SETTING_UP && job->info.last_commit;
    return !has_trained && !job->may_be_running && !job_is_resyncing(job);
}

/* Ends a job that has not begun to train, as stopped. */
static void cancel(core *self, core_job *job, const char *by_whom) {
    job->info.is_stopped = true;
    job->info.is_paused = false;
    job->info.phase = HPD__PHASE__SETTING_UP;
    events_add(self, job, event_of_job(HPD__EVENT__KIND__STOPPED), "%s has asked the job to stop",
               by_whom);
    phrase fate = phrase_format("ends, as the job was stopped by %s", by_whom);
    FOR_EACH_WORKER (each, job)
        if (worker_is_present(each))
            departure_dismiss(self, job, each, fate.text);
    lifecycle_finish(self, job);
}

static void set_paused(core *self, core_job *job, bool is_paused) {
    if (job->info.is_paused == is_paused || job->info.is_stopped)
        return;
    job->info.is_paused = is_paused;
    records_store_job(self, job);
    if (!is_paused)
        events_add(self, job, event_of_job(HPD__EVENT__KIND__RESUMED), "the job is resumed");
}

static bool drain(core_rpc *rpc, core_worker *drained) {
    const core_job *job = rpc->job;
    failure shortage;
    if (!worker_is_present(drained))
        return FAIL(&rpc->why, "job %s has no worker with rank %u now", job->info.name,
                    drained->info.rank);
    uint32_t others = job_count(job, active_set_would_keep) - active_set_would_keep(drained);
    if (!drained->info.is_draining && !active_set_is_possible(job, others, &shortage))
        return FAIL(&rpc->why, "without rank %u, job %s would have %s", drained->info.rank,
                    job->info.name, shortage.text);
    drained->info.is_draining = true;
    records_store_worker(rpc->core, job, drained);
    return true;
}

static bool carry_out(core_rpc *rpc, const Hpd__Order *order) {
    core_job *job = rpc->job;
    const char *kind =
        protobuf_c_enum_descriptor_get_value(&hpd__order__kind__descriptor, order->kind)->name;
    if (!access_owns(rpc->caller, job))
        update_note(rpc->core->out, must_format("job %s: the admin %s orders %s", job->info.name,
                                                rpc->caller->name, kind));
    if (order->kind == HPD__ORDER__KIND__STOP) {
        phrase by_whom = access_owns(rpc->caller, job)
                             ? phrase_format("an operator")
                             : phrase_format("the admin %s", rpc->caller->name);
        if (has_nothing_to_save(job))
            cancel(rpc->core, job, by_whom.text);
        else
            lifecycle_request_stop(rpc->core, job, by_whom.text);
        return true;
    }
    bool can_wait = order->kind != HPD__ORDER__KIND__DRAIN &&
                    job->info.phase == HPD__PHASE__SETTING_UP; /* until the first step */
    if (!job_is_protected(job) && !can_wait)
        return FAIL(&rpc->why,
                    "job %s is not in the steps of its one trainer, and so can only be stopped",
                    job->info.name);
    if (order->kind == HPD__ORDER__KIND__DRAIN)
        return drain(rpc, &job->workers[order->rank]);
    set_paused(rpc->core, job, order->kind == HPD__ORDER__KIND__PAUSE);
    return true;
}

/* Whether the order has yet to take effect. */
static bool is_pending(const core_job *job, const Hpd__Order *order) {
    if (!job_is_protected(job))
        return false;
    if (order->kind == HPD__ORDER__KIND__DRAIN)
        return worker_is_present(&job->workers[order->rank]) &&
               job->workers[order->rank].info.is_draining;
    return order->kind == HPD__ORDER__KIND__PAUSE && job->info.is_paused && !job->round.is_held &&
           !*job->info.shortage;
}

bool orders_handle_order(core_rpc *rpc) {
    const Hpd__Order *order = rpc->request->order;
    core_job *job = access_find_readable(rpc->core, rpc->caller, order->job);
    if (order->kind < HPD__ORDER__KIND__PAUSE || order->kind > HPD__ORDER__KIND__DRAIN)
        return FAIL(&rpc->why, "hpd %s does not know this order", HP_VERSION);
    if (!job)
        return FAIL(&rpc->why, "you have no job named \"%.200s\"", order->job);
    if (!job_is_live(job))
        return lifecycle_refuse_as_ended(rpc, job);
    if (order->rank >= job->info.world_size)
        return FAIL(&rpc->why, "job %s has the ranks 0 to %u", job->info.name,
                    job->info.world_size - 1);
    rpc->job = job;
    if (!order->only_asks && !carry_out(rpc, order))
        return false;
    update_send_held(rpc->core->out, rpc->peer, rpc->request->id, is_pending(job, order));
    return true;
}
