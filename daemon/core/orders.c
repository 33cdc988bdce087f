/* What an operator can have a job do. A crew obeys between two steps; see the vote's BOUNDARY. */
#include "common/program/must.h"
#include "daemon/core/handlers.h"

void orders_stop(core *self, job *stopped, const char *by_whom) {
    if (stopped->info.is_stopped || stopped->info.phase == HPD__PHASE__CLOSING)
        return;
    if (!job_is_protected(stopped)) {
        job_fail(self, stopped, "it was stopped by %s", by_whom);
        return;
    }
    stopped->info.is_stopped = true;
    stopped->info.is_paused = false;
    records_store_job(self, stopped);
    events_add(self, stopped, (occurrence){.kind = HPD__EVENT__KIND__STOPPED, .rank = NO_RANK},
               "%s has asked the job to stop", by_whom);
}

/* Until a roll call is over, hpd cannot be sure of that. */
static bool has_nothing_to_save(const job *ordered) {
    bool has_trained = ordered->info.phase != HPD__PHASE__SETTING_UP && ordered->info.last_commit;
    return !has_trained && !ordered->may_be_running && ordered->roll_call_ends == 0;
}

/* Ends a job that has not begun to train, as stopped. */
static void cancel(core *self, job *ordered, const char *by_whom) {
    ordered->info.is_stopped = true;
    ordered->info.is_paused = false;
    ordered->info.phase = HPD__PHASE__SETTING_UP;
    events_add(self, ordered, (occurrence){.kind = HPD__EVENT__KIND__STOPPED, .rank = NO_RANK},
               "%s has asked the job to stop", by_whom);
    phrase fate = phrase_format("ends, as the job was stopped by %s", by_whom);
    FOR_EACH_WORKER (each, ordered)
        if (worker_is_present(each))
            departure_dismiss(self, ordered, each, fate.text);
    job_finish(self, ordered);
}

static void set_paused(core *self, job *ordered, bool is_paused) {
    if (ordered->info.is_paused == is_paused || ordered->info.is_stopped)
        return;
    ordered->info.is_paused = is_paused;
    records_store_job(self, ordered);
    if (!is_paused)
        events_add(self, ordered, (occurrence){.kind = HPD__EVENT__KIND__RESUMED, .rank = NO_RANK},
                   "the job is resumed");
}

static bool drain(call *from, worker *drained) {
    const job *owner = from->job;
    failure shortage;
    if (!worker_is_present(drained))
        return FAIL(&from->why, "job %s has no worker with rank %u now", owner->info.name,
                    drained->info.rank);
    uint32_t others = job_count(owner, crew_would_keep) - crew_would_keep(drained);
    if (!drained->info.is_draining && !crew_is_possible(owner, others, &shortage))
        return FAIL(&from->why, "without rank %u, job %s would have %s", drained->info.rank,
                    owner->info.name, shortage.text);
    drained->info.is_draining = true;
    records_store_worker(from->core, owner, drained);
    return true;
}

static bool carry_out(call *from, const Hpd__Order *order) {
    job *ordered = from->job;
    const char *kind =
        protobuf_c_enum_descriptor_get_value(&hpd__order__kind__descriptor, order->kind)->name;
    if (!access_owns(from->caller, ordered))
        update_note(from->core->out, must_format("job %s: the admin %s orders %s",
                                                 ordered->info.name, from->caller->name, kind));
    if (order->kind == HPD__ORDER__KIND__STOP) {
        phrase by_whom = access_owns(from->caller, ordered)
                             ? phrase_format("an operator")
                             : phrase_format("the admin %s", from->caller->name);
        if (has_nothing_to_save(ordered))
            cancel(from->core, ordered, by_whom.text);
        else
            orders_stop(from->core, ordered, by_whom.text);
        return true;
    }
    bool can_wait = order->kind != HPD__ORDER__KIND__DRAIN &&
                    ordered->info.phase == HPD__PHASE__SETTING_UP; /* for the first step */
    if (!job_is_protected(ordered) && !can_wait)
        return FAIL(&from->why,
                    "job %s is not in the steps of its one trainer, and so can only be stopped",
                    ordered->info.name);
    if (order->kind == HPD__ORDER__KIND__DRAIN)
        return drain(from, &ordered->workers[order->rank]);
    set_paused(from->core, ordered, order->kind == HPD__ORDER__KIND__PAUSE);
    return true;
}

static bool is_pending(const job *ordered, const Hpd__Order *order) {
    if (!job_is_protected(ordered))
        return false;
    if (order->kind == HPD__ORDER__KIND__DRAIN)
        return worker_is_present(&ordered->workers[order->rank]) &&
               ordered->workers[order->rank].info.is_draining;
    return order->kind == HPD__ORDER__KIND__PAUSE && ordered->info.is_paused &&
           !ordered->ballot.is_held && !*ordered->info.shortage;
}

bool orders_take(call *from) {
    const Hpd__Order *order = from->request->order;
    job *ordered = access_find_readable(from->core, from->caller, order->job);
    if (order->kind < HPD__ORDER__KIND__PAUSE || order->kind > HPD__ORDER__KIND__DRAIN)
        return FAIL(&from->why, "hpd %s does not know this order", HP_VERSION);
    if (!ordered)
        return FAIL(&from->why, "you have no job named \"%.200s\"", order->job);
    if (!job_is_live(ordered))
        return job_refuse_as_ended(from, ordered);
    if (order->rank >= ordered->info.world_size)
        return FAIL(&from->why, "job %s has the ranks 0 to %u", ordered->info.name,
                    ordered->info.world_size - 1);
    from->job = ordered;
    if (!order->only_asks && !carry_out(from, order))
        return false;
    update_send_held(from->core->out, from->peer, from->request->id, is_pending(ordered, order));
    return true;
}
