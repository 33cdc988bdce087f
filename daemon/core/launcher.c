/* Reserves rank slots for a launcher, and follows the processes that it starts in them. */
#include "daemon/core/launcher.h"

#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/reconcile.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/state/access.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/rank_slot.h"
#include "daemon/core/state/records.h"

static bool is_held_by(const core_worker *slot, peer_id launcher) {
    return slot->info.state == HPD__WORKER__STATE__RESERVED && slot->peer == launcher;
}

static bool can_be_held(const core_rpc *rpc, const core_worker *slot) {
    return (rpc->job->info.state == HPD__JOB__STATE__FORMING || job_is_protected(rpc->job)) &&
           rank_slot_is_free(rpc->core, slot);
}

static void hold(core_rpc *rpc, core_worker *slot, uint64_t ticket) {
    rank_slot_vacate(slot);
    slot->info.state = HPD__WORKER__STATE__RESERVED;
    slot->info.ticket = ticket;
    slot->peer = rpc->peer;
    slot->launcher = rpc->peer;
    slot->heard_at = rpc->core->now;
    if (rpc->job->info.state == HPD__JOB__STATE__RUNNING)
        records_store_worker(rpc->core, rpc->job, slot);
}

static uint32_t count_held(const core_rpc *rpc) {
    uint32_t held = 0;
    FOR_EACH_WORKER (each, rpc->job)
        held += is_held_by(each, rpc->peer);
    return held;
}

static bool hold_ranks(core_rpc *rpc, const Hpd__Reserve *reserve) {
    core_job *job = rpc->job;
    uint32_t held = count_held(rpc); /* not 0 if the request is a repeat */
    uint32_t room = 0;
    FOR_EACH_WORKER (each, job)
        room += can_be_held(rpc, each);
    if (held + room < reserve->count)
        return FAIL(&rpc->why, "job %s exists, with room for %u more workers and not %u",
                    job->info.name, room, reserve->count - held);
    for (; held < reserve->count; held++) {
        core_worker *slot = rank_slot_find_free(rpc->core, job);
        hold(rpc, slot, 0);
        slot->launcher_heard_at = rpc->core->now;
        slot->may_restart = reserve->may_start_over;
        slot->may_start_over = reserve->may_start_over;
    }
    if (job->info.state == HPD__JOB__STATE__FORMING && reserve->min_workers > job->info.min_workers)
        job->info.min_workers = reserve->min_workers;
    return true;
}

/* Why a launcher is to ask again later, or "". */
static failure find_delay(const core *self, const core_job *job) {
    failure delay = {""};
    if (job->info.state != HPD__JOB__STATE__RUNNING)
        return delay;
    if (job_is_resyncing(job))
        failure_format(&delay,
                       "hpd has just restarted, and gives the workers of job %s %.0f s more to "
                       "report",
                       job->info.name, job->resync_ends_at - self->now + 1);
    else if (job->info.phase == HPD__PHASE__CLOSING)
        failure_format(&delay, "job %s has finished training, and its workers have yet to leave",
                       job->info.name);
    return delay;
}

bool launcher_handle_reserve(core_rpc *rpc) {
    const Hpd__Reserve *reserve = rpc->request->reserve;
    if (reserve->count < 1 || reserve->count > reserve->world_size)
        return FAIL(&rpc->why, "%u workers do not fit a world of size %u", reserve->count,
                    reserve->world_size);
    if (reserve->min_workers > reserve->world_size)
        return FAIL(&rpc->why, "a world of size %u cannot need %u workers", reserve->world_size,
                    reserve->min_workers);
    core_job *job = lifecycle_open(rpc, reserve->job, 0, reserve->world_size);
    rpc->job = job;
    if (!job)
        return false;
    failure delay = find_delay(rpc->core, job);
    if (*delay.text && !reserve->may_wait)
        return FAIL(&rpc->why, "%s; try again then", delay.text);
    if (!*delay.text && !hold_ranks(rpc, reserve))
        return false;

    Hpd__Reserved answer = HPD__RESERVED__INIT;
    answer.job_id = job->info.id;
    answer.delay = delay.text;
    answer.ranks = must_allocate(job->info.world_size, sizeof *answer.ranks);
    FOR_EACH_WORKER (each, job)
        if (is_held_by(each, rpc->peer))
            answer.ranks[answer.n_ranks++] = each->info.rank;
    update_send(rpc->core->out, rpc->peer, rpc->request->id,
                WIRE_REPLY(RESERVED, reserved, &answer));
    free(answer.ranks);
    return true;
}

/* Whether the slot belongs to the reported process or to its predecessor. After a restart hpd may
 * know nothing of a slot but that somebody had it. */
static bool is_launchers(const core_worker *slot, const Hpd__Launched *process) {
    return slot->info.ticket == process->ticket ||
           ticket_succeeds(process->ticket, slot->info.ticket) ||
           (slot->info.ticket == 0 && slot->token == 0);
}

static void take_end(core_rpc *rpc, core_worker *slot, const char *cause) {
    if (slot->has_exited)
        return;
    slot->has_exited = true;
    slot->may_return = false;
    if (worker_is_present(slot) || slot->info.state == HPD__WORKER__STATE__RESERVED) {
        departure_lose(rpc->core, rpc->job, slot, cause);
    } else if (slot->info.state == HPD__WORKER__STATE__LOST) {
        job_set_text(&slot->info.fate, cause); /* the launcher knows the cause better */
        records_store_worker(rpc->core, rpc->job, slot);
    }
}

static void take_promises(core_rpc *rpc, const Hpd__Launched *process) {
    core_worker *slot = &rpc->job->workers[process->rank];
    if (!is_launchers(slot, process))
        return;
    slot->launcher = rpc->peer;
    slot->launcher_heard_at = rpc->core->now;
    slot->may_restart = process->may_restart || ticket_succeeds(process->ticket, slot->info.ticket);
    slot->may_start_over = rpc->request->launcher_report->may_start_over;
    slot->may_shrink = rpc->request->launcher_report->may_shrink;
}

static void take_process(core_rpc *rpc, const Hpd__Launched *process) {
    core_worker *slot = &rpc->job->workers[process->rank];
    if (!is_launchers(slot, process))
        return;
    bool is_successor = ticket_succeeds(process->ticket, slot->info.ticket);
    if (is_successor) {
        take_end(rpc, slot, "ended, and was started again");
        reconcile_job(rpc->core, rpc->job);
    }
    if ((is_successor || slot->info.state == HPD__WORKER__STATE__VACANT) && job_is_live(rpc->job))
        hold(rpc, slot, process->ticket);
    slot->info.ticket = process->ticket;
    slot->may_restart = process->may_restart;
    if (slot->info.state == HPD__WORKER__STATE__RESERVED)
        slot->peer = rpc->peer;
    if (*process->cause)
        take_end(rpc, slot, process->cause);
}

/* The promises come first, as what one worker's loss means depends on those for the others. */
static void take_report(core_rpc *rpc, const Hpd__LauncherReport *report) {
    for (size_t i = 0; i < report->n_workers; i++)
        take_promises(rpc, report->workers[i]);
    for (size_t i = 0; i < report->n_workers; i++)
        take_process(rpc, report->workers[i]);
    reconcile_job(rpc->core, rpc->job);
    if (*report->gives_up)
        reconcile_give_up(rpc->core, rpc->job, report->gives_up);
}

static void answer_report(const core_rpc *rpc, const Hpd__LauncherReport *report) {
    size_t count = rpc->job ? report->n_workers : 0;
    Hpd__LauncherReply answer = HPD__LAUNCHER_REPLY__INIT;
    answer.job = rpc->job ? &rpc->job->info : NULL;
    answer.n_states = answer.n_is_expendable = answer.n_is_expelled = count;
    answer.states = must_allocate(count, sizeof *answer.states);
    answer.is_expendable = must_allocate(count, sizeof *answer.is_expendable);
    answer.is_expelled = must_allocate(count, sizeof *answer.is_expelled);
    for (size_t i = 0; i < count; i++) {
        const core_worker *slot = &rpc->job->workers[report->workers[i]->rank];
        bool is_own = is_launchers(slot, report->workers[i]);
        answer.states[i] = is_own ? slot->info.state : HPD__WORKER__STATE__VACANT;
        answer.is_expendable[i] = !is_own || reconcile_can_spare(rpc->core, rpc->job, slot);
        answer.is_expelled[i] = is_own && slot->info.is_expelled;
    }
    update_send(rpc->core->out, rpc->peer, rpc->request->id,
                WIRE_REPLY(LAUNCHER_REPLY, launcher_reply, &answer));
    free(answer.states);
    free(answer.is_expendable);
    free(answer.is_expelled);
}

/* The job that a launcher reports on. An hpd without its state may have given it another id. */
static core_job *find_job(const core_rpc *rpc, const Hpd__LauncherReport *report) {
    core_job *found = job_by_id(rpc->core, report->job_id);
    core_job *named = job_by_name(rpc->core, report->job);
    bool is_same = named && named->info.is_rebuilt && access_owns(rpc->caller, named);
    return !found && is_same ? named : found;
}

bool launcher_handle_report(core_rpc *rpc) {
    const Hpd__LauncherReport *report = rpc->request->launcher_report;
    core_job *job = find_job(rpc, report);
    for (size_t i = 0; job && i < report->n_workers; i++)
        if (report->workers[i]->rank >= job->info.world_size)
            return FAIL(&rpc->why, "hpd knows no such worker");
    rpc->job = job;
    if (job)
        take_report(rpc, report);
    answer_report(rpc, report);
    return true;
}
