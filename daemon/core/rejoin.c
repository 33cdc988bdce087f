/* Takes back a worker that has lost hpd, or that hpd has lost. */
#include "daemon/core/handlers.h"

void rejoin_recall(call *from) {
    Hpd__Recall recall = HPD__RECALL__INIT;
    recall.daemon = from->core->config.identity;
    update_send(from->core->out, from->peer, 0, WIRE_REPLY(RECALL, recall, &recall));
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

static bool check_seat(call *from, const worker *seat, const Hpd__Join *join) {
    bool is_unclaimed = seat->token == 0 && !ticket_succeeds(seat->info.ticket, join->ticket) &&
                        (seat->info.ticket == 0 || seat->info.ticket == join->ticket);
    if (seat->token != join->token && !is_unclaimed)
        return FAIL(&from->why, "rank %u is stale: job %s has given its place to another worker",
                    seat->info.rank, from->job->info.name);
    if (seat->info.state != HPD__WORKER__STATE__LEFT &&
        seat->info.state != HPD__WORKER__STATE__RESTARTING &&
        seat->info.state != HPD__WORKER__STATE__DISMISSED && !seat->info.is_expelled)
        return true;
    from->is_dismissal = seat->info.state == HPD__WORKER__STATE__DISMISSED;
    return FAIL(&from->why, "rank %u %s", seat->info.rank, seat->info.fate);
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
    if (!join || join->rank < 0 || !from->request->seat)
        return FAIL(&from->why, "a worker that rejoins needs its seat");
    if (report->daemon != from->core->config.identity) {
        rejoin_recall(from);
        return true;
    }
    job *owner = membership_check_join(from, join) ? find_job(from, join) : NULL;
    from->job = owner;
    worker *seat = owner ? &owner->workers[join->rank] : NULL;
    if (!seat || !check_seat(from, seat, join))
        return false;
    if (report->generation && report->generation->counter <= owner->info.abandoned_generation)
        return FAIL(&from->why, "rank %d is stale: job %s has started over", join->rank, join->job);
    if (seat->has_exited || from->request->seat->connection < seat->connection)
        return true; /* it has come late */
    if ((report->mesh && !meshes_enlist(from, report->mesh)) || !linking_admit(from, owner, join))
        return false;

    bool was_absent = !worker_is_present(seat);
    membership_seat(from, seat, join);
    seat->connection = from->request->seat->connection;
    seat->is_ready = seat->is_ready || report->mesh;
    if (owner->roll_call_ends > 0 ||
        (owner->info.state == HPD__JOB__STATE__FORMING && report->generation)) {
        roll_call_take(from->core, owner, seat, report);
        return true;
    }
    if (was_absent && owner->info.state == HPD__JOB__STATE__RUNNING)
        take_back(from->core, owner, seat, report);
    membership_send_joined(from->core, owner, seat, 0);
    if (owner->info.state == HPD__JOB__STATE__RUNNING && !*owner->upheaval.text)
        generation_send(from->core, owner, seat);
    return true;
}
