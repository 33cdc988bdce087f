/* Takes back a worker that has lost hpd, or that hpd has lost. */
#include "daemon/core/handlers.h"

void rejoin_recall(call *from) {
    Hpd__RejoinNeeded rejoin_needed = HPD__REJOIN_NEEDED__INIT;
    rejoin_needed.daemon = from->core->config.identity;
    update_send(from->core->out, from->peer, 0,
                WIRE_REPLY(REJOIN_NEEDED, rejoin_needed, &rejoin_needed));
}

/* Without its state hpd may have heard of the job first from a newcomer, which knew no id. */
static job *find_job(call *from, const Hpd__Join *join) {
    job *named = job_by_name(from->core, join->job);
    bool is_another_run = named && named->info.state == HPD__JOB__STATE__RUNNING &&
                          named->info.id != join->job_id && !named->info.is_rebuilt;
    if (!is_another_run)
        return job_open(from, join->job, join->job_id, join->world_size);
    failure_format(&from->why, "rank %d is stale: job %s has been started again", join->rank,
                   join->job);
    return NULL;
}

static bool check_seat(call *from, const worker *slot, const Hpd__Join *join) {
    bool is_unclaimed = slot->token == 0 && !ticket_succeeds(slot->info.ticket, join->ticket) &&
                        (slot->info.ticket == 0 || slot->info.ticket == join->ticket);
    if (slot->token != join->token && !is_unclaimed)
        return FAIL(&from->why, "rank %u is stale: job %s has given its place to another worker",
                    slot->info.rank, from->job->info.name);
    if (slot->info.state != HPD__WORKER__STATE__LEFT &&
        slot->info.state != HPD__WORKER__STATE__RESTARTING &&
        slot->info.state != HPD__WORKER__STATE__DISMISSED && !slot->info.is_expelled)
        return true;
    from->is_dismissal = slot->info.state == HPD__WORKER__STATE__DISMISSED;
    return FAIL(&from->why, "rank %u %s", slot->info.rank, slot->info.fate);
}

/* It was not in the generation that followed its loss, so it waits for another. */
static void take_back(core *self, job *owner, worker *returner, const Hpd__Rejoin *report) {
    returner->holds_state = roll_call_finds_state(owner, returner->info.rank, report);
    if (job_count(owner, worker_is_present) == 1)
        owner->gathers_until = self->now + self->config.lease;
    if (job_is_protected(owner) && report->generation &&
        generation_is_after(report->generation, &owner->generation)) {
        owner->generation.counter = report->generation->counter;
        failure_format(&owner->upheaval, "rank %u has come back", returner->info.rank);
    }
    if (!job_is_protected(owner))
        returner->info.role = HPD__WORKER__ROLE__STANDBY;
    records_store_worker(self, owner, returner);
    events_add(self, owner,
               (occurrence){.kind = HPD__EVENT__KIND__JOINED, .rank = (int32_t)returner->info.rank},
               "rank %u (pid %u on %s) has come back%s", returner->info.rank, returner->info.pid,
               returner->info.host, returner->holds_state ? ", with its state" : "");
}

bool rejoin_report(call *from) {
    const Hpd__Rejoin *report = from->request->rejoin;
    const Hpd__Join *join = report->join;
    if (!join || join->rank < 0 || !from->request->rank_slot)
        return FAIL(&from->why, "a worker that rejoins needs its seat");
    if (report->daemon != from->core->config.identity) {
        rejoin_recall(from);
        return true;
    }
    job *owner = membership_check_join(from, join) ? find_job(from, join) : NULL;
    from->job = owner;
    worker *slot = owner ? &owner->workers[join->rank] : NULL;
    if (!slot || !check_seat(from, slot, join))
        return false;
    if (report->generation && report->generation->counter <= owner->info.abandoned_generation)
        return FAIL(&from->why, "rank %d is stale: job %s has started over", join->rank, join->job);
    if (slot->has_exited || from->request->rank_slot->connection < slot->connection)
        return true; /* it has come late */
    if ((report->mesh && !meshes_enlist(from, report->mesh)) || !linking_admit(from, owner, join))
        return false;

    bool was_absent = !worker_is_present(slot);
    membership_seat(from, slot, join);
    slot->connection = from->request->rank_slot->connection;
    slot->is_ready = slot->is_ready || report->mesh;
    if (owner->roll_call_ends > 0 ||
        (owner->info.state == HPD__JOB__STATE__FORMING && report->generation)) {
        roll_call_take(from->core, owner, slot, report);
        return true;
    }
    if (was_absent && owner->info.state == HPD__JOB__STATE__RUNNING)
        take_back(from->core, owner, slot, report);
    membership_send_joined(from->core, owner, slot, 0);
    if (owner->info.state == HPD__JOB__STATE__RUNNING && !*owner->upheaval.text)
        generation_send(from->core, owner, slot);
    return true;
}
