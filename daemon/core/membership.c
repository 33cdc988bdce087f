/* Checks a joining or rejoining worker, and gives it its rank slot. */
#include "daemon/core/membership.h"

#include <math.h>
#include <string.h>

#include "daemon/core/generation/generation.h"
#include "daemon/core/generation/meshes.h"
#include "daemon/core/generation/routes.h"
#include "daemon/core/reconcile.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/recovery/reconfiguration.h"
#include "daemon/core/recovery/resync.h"
#include "daemon/core/state/access.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/rank_slot.h"
#include "daemon/core/state/records.h"

static bool check_join(core_rpc *rpc, const Hpd__Join *join) {
    const core_job *job = job_by_id(rpc->core, join->job_id);
    if (job && !job_is_live(job))
        return lifecycle_refuse_as_ended(rpc, job);
    if (!text_is_name(join->host) || !text_is_name(join->kernels))
        return FAIL(&rpc->why, "a worker's host and kernel family must be printable names");
    if (*join->device && (!text_is_name(join->device) || !text_is_name(join->device_model)))
        return FAIL(&rpc->why, "a worker's device and its model must be printable names");
    if (*join->release && !text_is_name(join->release))
        return FAIL(&rpc->why, "a worker's release must be a printable name");
    if (join->token == 0 || !isfinite(join->timeout) || join->timeout <= 0)
        return FAIL(&rpc->why, "a worker needs a token and a positive timeout");
    if (join->rank < -1 || (join->rank >= 0 && (uint32_t)join->rank >= join->world_size))
        return FAIL(&rpc->why, "rank %d is outside a world of size %u", join->rank,
                    join->world_size);
    if (join->min_workers > join->world_size)
        return FAIL(&rpc->why, "a world of size %u cannot need %u workers", join->world_size,
                    join->min_workers);
    return routes_check_allowed(rpc, join);
}

static core_worker *find_by_token(core_job *job, uint64_t token) {
    FOR_EACH_WORKER (each, job)
        if (each->token == token)
            return each;
    return NULL;
}

/* Whether the Join is of a process that its launcher has already reported dead or replaced. */
static bool is_outdated(const core_worker *slot, const Hpd__Join *join) {
    bool has_died_unseen = slot->has_exited && slot->token == 0 && join->ticket != 0 &&
                           join->ticket == slot->info.ticket;
    return has_died_unseen || ticket_succeeds(slot->info.ticket, join->ticket);
}

static core_worker *claim_rank(core_rpc *rpc, core_job *job, const Hpd__Join *join) {
    core_worker *wanted =
        join->rank >= 0 ? &job->workers[join->rank] : rank_slot_find_free(rpc->core, job);
    if (!wanted)
        failure_format(&rpc->why, "job %s already has its %u workers", job->info.name,
                       job->info.world_size);
    else if (worker_is_present(wanted) || is_outdated(wanted, join))
        failure_format(&rpc->why, "rank %d of job %s is taken by pid %u on %s", join->rank,
                       job->info.name, wanted->info.pid, wanted->info.host);
    else if (job->info.state == HPD__JOB__STATE__FORMING || job_is_protected(job))
        return wanted;
    else if ((rpc->is_dismissal = job->info.phase == HPD__PHASE__CLOSING))
        failure_format(&rpc->why, "job %s has finished training", job->info.name);
    else
        failure_format(&rpc->why, "job %s is running, and cannot take newcomers", job->info.name);
    return NULL;
}

/* Counts a slot's worker as lost when its successor joins, which may be before the launcher's
 * report of that death comes. */
static void lose_predecessor(core *self, core_job *job, const Hpd__Join *join) {
    core_worker *slot = join->rank >= 0 ? &job->workers[join->rank] : NULL;
    if (!slot || !worker_is_present(slot) || !ticket_succeeds(join->ticket, slot->info.ticket))
        return;
    slot->may_restart = true;
    departure_lose(self, job, slot, "ended, and was started again");
    reconcile_job(self, job);
}

static phrase describe_release(const char *release) {
    return *release ? phrase_format("release %.64s", release)
                    : phrase_format("the first release, 0.1.0, which does not name itself");
}

static phrase describe_arithmetic(uint32_t version) {
    return version > 0 ? phrase_format("version %u of the arithmetic", version)
                       : phrase_format("no version of the arithmetic");
}

/* Refuses a worker of another release than the job's, which may send its peers other messages; and
 * one of another arithmetic, which would compute other bits. */
static bool check_release(core_rpc *rpc, core_job *job, core_worker *slot, const Hpd__Join *join) {
    const Hpd__Job *others = &job->info;
    bool is_first = others->timeout == 0;
    if (is_first ||
        (strcmp(join->release, others->release) == 0 && join->arithmetic == others->arithmetic))
        return true;
    failure_format(&rpc->why,
                   "rank %u on %s has %s, with %s, but the other workers of job %s have %s, with "
                   "%s; install one release on all its hosts",
                   slot->info.rank, join->host, describe_release(join->release).text,
                   describe_arithmetic(join->arithmetic).text, others->name,
                   describe_release(others->release).text,
                   describe_arithmetic(others->arithmetic).text);
    departure_turn_away(rpc->core, job, slot, rpc->why.text);
    return false;
}

static core_worker *admit(core_rpc *rpc, core_job *job, const Hpd__Join *join) {
    core_worker *slot = claim_rank(rpc, job, join);
    if (!slot || !check_release(rpc, job, slot, join) || !routes_admit(rpc, job, join))
        return NULL;
    if (slot->info.state != HPD__WORKER__STATE__RESERVED) {
        rank_slot_vacate(slot);
        slot->may_restart = ticket_succeeds(join->ticket, slot->info.ticket);
        slot->launcher = slot->may_restart ? slot->launcher : 0;
        slot->may_shrink = slot->may_restart && slot->may_shrink;
    }
    rank_slot_assign(rpc, slot, join);
    if (job->info.state != HPD__JOB__STATE__RUNNING)
        return slot;
    records_store_worker(rpc->core, job, slot);
    events_add(rpc->core, job, event_of_worker(HPD__EVENT__KIND__JOINED, slot),
               "rank %u (pid %u on %s) has come as a newcomer%s", slot->info.rank, slot->info.pid,
               slot->info.host, *join->device ? phrase_format(", with %s", join->device).text : "");
    return slot;
}

bool membership_handle_join(core_rpc *rpc) {
    const Hpd__Join *join = rpc->request->join;
    if (!check_join(rpc, join))
        return false;
    core_job *newest = job_by_name(rpc->core, join->job);
    if (newest && !job_is_live(newest) && access_owns(rpc->caller, newest) &&
        find_by_token(newest, join->token))
        return lifecycle_refuse_as_ended(rpc, newest); /* a late repeat */
    core_job *job = lifecycle_open(rpc, join->job, join->job_id, join->world_size);
    rpc->job = job;
    if (!job)
        return false;
    lose_predecessor(rpc->core, job, join);
    if (!job_is_live(job))
        return lifecycle_refuse_as_ended(rpc, job);
    core_worker *worker = find_by_token(job, join->token);
    if (!worker && job_is_resyncing(job)) {
        update_send_held(rpc->core->out, rpc->peer, 0, true);
        return true;
    }
    if (!worker && !(worker = admit(rpc, job, join)))
        return false;

    /* A repeat gets the slot again. If that is lost by now, the worker is later asked to rejoin. */
    if (worker->connection == 0) {
        worker->peer = rpc->peer;
        worker->heard_at = rpc->core->now;
        rank_slot_send_joined(rpc->core, job, worker, rpc->request->id);
    }
    if (job->info.state == HPD__JOB__STATE__RUNNING && !job_is_resyncing(job))
        generation_send(rpc->core, job, worker);
    return true;
}

bool membership_handle_ready(core_rpc *rpc) {
    const Hpd__Ready *ready = rpc->request->ready;
    if (!meshes_adopt_trainer_mesh(rpc, ready->mesh))
        return false;
    rpc->worker->is_ready = true;
    if (ready->awaits_newcomer && worker_is_active(rpc->worker))
        reconfigure_for_newcomer(rpc->core, rpc->job, ready->reason);
    Hpd__Done done = HPD__DONE__INIT;
    done.is_stopped = rpc->job->info.is_stopped;
    update_send(rpc->core->out, rpc->peer, rpc->request->id, WIRE_REPLY(DONE, done, &done));
    return true;
}

/* ---- Rejoining ---- */

void membership_ask_to_rejoin(core_rpc *rpc) {
    Hpd__RejoinNeeded rejoin_needed = HPD__REJOIN_NEEDED__INIT;
    rejoin_needed.daemon = rpc->core->config.identity;
    update_send(rpc->core->out, rpc->peer, 0,
                WIRE_REPLY(REJOIN_NEEDED, rejoin_needed, &rejoin_needed));
}

/* The job that a worker rejoins. An hpd without its state may have heard of it first from a
 * newcomer, which knew no id. */
static core_job *find_job(core_rpc *rpc, const Hpd__Join *join) {
    core_job *named = job_by_name(rpc->core, join->job);
    bool is_another_run = named && named->info.state == HPD__JOB__STATE__RUNNING &&
                          named->info.id != join->job_id && !named->info.is_rebuilt;
    if (!is_another_run)
        return lifecycle_open(rpc, join->job, join->job_id, join->world_size);
    failure_format(&rpc->why, "rank %d is stale: job %s has been started again", join->rank,
                   join->job);
    return NULL;
}

/* Whether the slot is still the rejoining worker's to take. */
static bool check_slot(core_rpc *rpc, const core_worker *slot, const Hpd__Join *join) {
    bool is_unclaimed = slot->token == 0 && !ticket_succeeds(slot->info.ticket, join->ticket) &&
                        (slot->info.ticket == 0 || slot->info.ticket == join->ticket);
    if (slot->token != join->token && !is_unclaimed)
        return FAIL(&rpc->why, "rank %u is stale: job %s has given its place to another worker",
                    slot->info.rank, rpc->job->info.name);
    if (slot->info.state != HPD__WORKER__STATE__LEFT &&
        slot->info.state != HPD__WORKER__STATE__RESTARTING &&
        slot->info.state != HPD__WORKER__STATE__DISMISSED && !slot->info.is_expelled)
        return true;
    rpc->is_dismissal = slot->info.state == HPD__WORKER__STATE__DISMISSED;
    return FAIL(&rpc->why, "rank %u %s", slot->info.rank, slot->info.fate);
}

/* Takes back a worker that was lost. It was not in the generation that followed its loss, so it
 * waits for another. */
static void take_back(core *self, core_job *job, core_worker *returner, const Hpd__Rejoin *report) {
    returner->holds_state = resync_finds_state(job, returner->info.rank, report);
    if (job_count(job, worker_is_present) == 1)
        job->awaits_holders_until = self->now + self->config.lease;
    if (job_is_protected(job) && report->generation &&
        generation_is_after(report->generation, &job->generation)) {
        job->generation.counter = report->generation->counter;
        failure_format(&job->reconfiguration, "rank %u has come back", returner->info.rank);
    }
    if (!job_is_protected(job))
        returner->info.role = HPD__WORKER__ROLE__STANDBY;
    records_store_worker(self, job, returner);
    events_add(self, job, event_of_worker(HPD__EVENT__KIND__JOINED, returner),
               "rank %u (pid %u on %s) has come back%s", returner->info.rank, returner->info.pid,
               returner->info.host, returner->holds_state ? ", with its state" : "");
}

bool membership_handle_rejoin(core_rpc *rpc) {
    const Hpd__Rejoin *report = rpc->request->rejoin;
    const Hpd__Join *join = report->join;
    if (!join || join->rank < 0 || !rpc->request->rank_slot)
        return FAIL(&rpc->why, "a worker that rejoins needs its rank slot");
    if (report->daemon != rpc->core->config.identity) {
        membership_ask_to_rejoin(rpc);
        return true;
    }
    core_job *job = check_join(rpc, join) ? find_job(rpc, join) : NULL;
    rpc->job = job;
    core_worker *slot = job ? &job->workers[join->rank] : NULL;
    if (!slot || !check_slot(rpc, slot, join))
        return false;
    if (report->generation && report->generation->counter <= job->info.abandoned_generation)
        return FAIL(&rpc->why, "rank %d is stale: job %s has started over", join->rank, join->job);
    if (slot->has_exited || rpc->request->rank_slot->connection < slot->connection)
        return true; /* the request has come late */
    /* An hpd without its state may have let a newcomer of any release begin the job. */
    if (job->info.state == HPD__JOB__STATE__FORMING && !check_release(rpc, job, slot, join))
        return false;
    if ((report->mesh && !meshes_adopt_trainer_mesh(rpc, report->mesh)) ||
        !routes_admit(rpc, job, join))
        return false;

    bool was_absent = !worker_is_present(slot);
    rank_slot_assign(rpc, slot, join);
    slot->connection = rpc->request->rank_slot->connection;
    slot->is_ready = slot->is_ready || report->mesh;
    if (job_is_resyncing(job) ||
        (job->info.state == HPD__JOB__STATE__FORMING && report->generation)) {
        resync_take_report(rpc->core, job, slot, report);
        return true;
    }
    if (was_absent && job->info.state == HPD__JOB__STATE__RUNNING)
        take_back(rpc->core, job, slot, report);
    rank_slot_send_joined(rpc->core, job, slot, 0);
    if (job->info.state == HPD__JOB__STATE__RUNNING && !job_needs_reconfiguration(job))
        generation_send(rpc->core, job, slot);
    return true;
}
