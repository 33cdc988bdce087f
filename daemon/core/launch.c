/* What launchers tell hpd: ranks to hold for their workers, and how those workers fare. */
#include <math.h>
#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

void launch_send_news(core *self, const job *owner) {
    peer_id told = 0;
    FOR_EACH_WORKER (each, owner) {
        if (each->launcher != told)
            update_send_done(self->out, each->launcher, 0);
        told = each->launcher;
    }
}

bool launch_has_promised(const worker *slot) {
    if (slot->info.state == HPD__WORKER__STATE__RESTARTING)
        return slot->launcher && slot->may_start_over;
    return slot->info.state == HPD__WORKER__STATE__RESERVED ||
           (slot->info.state == HPD__WORKER__STATE__LOST && slot->may_restart);
}

bool launch_will_fill(const core *self, const worker *slot) {
    return launch_has_promised(slot) && self->now - slot->attended_at < self->config.lease;
}

/* An hpd without its state knows neither the ticket nor the token of a worker that is awaited. */
bool launch_is_unheard(const core *self, const worker *slot) {
    return isinf(slot->attended_at) && (slot->info.ticket != 0 || slot->token == 0) &&
           self->now - self->started_at < self->config.lease;
}

static bool is_held_by(const worker *slot, peer_id launcher) {
    return slot->info.state == HPD__WORKER__STATE__RESERVED && slot->peer == launcher;
}

static bool can_be_held(const call *from, const worker *slot) {
    return (from->job->info.state == HPD__JOB__STATE__FORMING || job_is_protected(from->job)) &&
           membership_is_free(from->core, slot);
}

static void hold(call *from, worker *slot, uint64_t ticket) {
    membership_vacate(slot);
    slot->info.state = HPD__WORKER__STATE__RESERVED;
    slot->info.ticket = ticket;
    slot->peer = from->peer;
    slot->launcher = from->peer;
    slot->heard_at = from->core->now;
    if (from->job->info.state == HPD__JOB__STATE__RUNNING)
        records_store_worker(from->core, from->job, slot);
}

static uint32_t count_held(const call *from) {
    uint32_t held = 0;
    FOR_EACH_WORKER (each, from->job)
        held += is_held_by(each, from->peer);
    return held;
}

static bool hold_ranks(call *from, const Hpd__Reserve *reserve) {
    job *owner = from->job;
    uint32_t held = count_held(from); /* not 0 if the request is a repeat */
    uint32_t room = 0;
    FOR_EACH_WORKER (each, owner)
        room += can_be_held(from, each);
    if (held + room < reserve->count)
        return FAIL(&from->why, "job %s exists, with room for %u more workers and not %u",
                    owner->info.name, room, reserve->count - held);
    for (; held < reserve->count; held++) {
        worker *slot = membership_find_free(from->core, owner);
        hold(from, slot, 0);
        slot->attended_at = from->core->now;
        slot->may_restart = reserve->may_start_over;
        slot->may_start_over = reserve->may_start_over;
    }
    if (owner->info.state == HPD__JOB__STATE__FORMING &&
        reserve->min_workers > owner->info.min_workers)
        owner->info.min_workers = reserve->min_workers;
    return true;
}

/* Why a launcher is to ask again later, or "". */
static failure find_delay(const core *self, const job *owner) {
    failure delay = {""};
    if (owner->info.state != HPD__JOB__STATE__RUNNING)
        return delay;
    if (owner->roll_call_ends > 0)
        failure_format(&delay,
                       "hpd has just restarted, and gives the workers of job %s %.0f s more to "
                       "report",
                       owner->info.name, owner->roll_call_ends - self->now + 1);
    else if (owner->info.phase == HPD__PHASE__CLOSING)
        failure_format(&delay, "job %s has finished training, and its workers have yet to leave",
                       owner->info.name);
    return delay;
}

bool launch_reserve(call *from) {
    const Hpd__Reserve *reserve = from->request->reserve;
    if (reserve->count < 1 || reserve->count > reserve->world_size)
        return FAIL(&from->why, "%u workers do not fit a world of size %u", reserve->count,
                    reserve->world_size);
    if (reserve->min_workers > reserve->world_size)
        return FAIL(&from->why, "a world of size %u cannot need %u workers", reserve->world_size,
                    reserve->min_workers);
    job *owner = job_open(from, reserve->job, 0, reserve->world_size);
    from->job = owner;
    if (!owner)
        return false;
    failure delay = find_delay(from->core, owner);
    if (*delay.text && !reserve->may_wait)
        return FAIL(&from->why, "%s; try again then", delay.text);
    if (!*delay.text && !hold_ranks(from, reserve))
        return false;

    Hpd__Reserved answer = HPD__RESERVED__INIT;
    answer.job_id = owner->info.id;
    answer.delay = delay.text;
    answer.ranks = must_allocate(owner->info.world_size, sizeof *answer.ranks);
    FOR_EACH_WORKER (each, owner)
        if (is_held_by(each, from->peer))
            answer.ranks[answer.n_ranks++] = each->info.rank;
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(RESERVED, reserved, &answer));
    free(answer.ranks);
    return true;
}

/* After a restart hpd may know nothing of a seat but that somebody had it. */
static bool is_launchers(const worker *slot, const Hpd__Launched *process) {
    return slot->info.ticket == process->ticket ||
           ticket_succeeds(process->ticket, slot->info.ticket) ||
           (slot->info.ticket == 0 && slot->token == 0);
}

static void take_end(call *from, worker *slot, const char *cause) {
    if (slot->has_exited)
        return;
    slot->has_exited = true;
    slot->may_return = false;
    if (worker_is_present(slot) || slot->info.state == HPD__WORKER__STATE__RESERVED) {
        departure_lose(from->core, from->job, slot, cause);
    } else if (slot->info.state == HPD__WORKER__STATE__LOST) {
        job_set_text(&slot->info.fate, cause); /* a better account */
        records_store_worker(from->core, from->job, slot);
    }
}

static void take_promises(call *from, const Hpd__Launched *process) {
    worker *slot = &from->job->workers[process->rank];
    if (!is_launchers(slot, process))
        return;
    slot->launcher = from->peer;
    slot->attended_at = from->core->now;
    slot->may_restart = process->may_restart || ticket_succeeds(process->ticket, slot->info.ticket);
    slot->may_start_over = from->request->launcher_report->may_start_over;
    slot->may_shrink = from->request->launcher_report->may_shrink;
}

static void take_process(call *from, const Hpd__Launched *process) {
    worker *slot = &from->job->workers[process->rank];
    if (!is_launchers(slot, process))
        return;
    bool is_successor = ticket_succeeds(process->ticket, slot->info.ticket);
    if (is_successor) {
        take_end(from, slot, "ended, and was started again");
        recovery_review(from->core, from->job);
    }
    if ((is_successor || slot->info.state == HPD__WORKER__STATE__VACANT) && job_is_live(from->job))
        hold(from, slot, process->ticket);
    slot->info.ticket = process->ticket;
    slot->may_restart = process->may_restart;
    if (slot->info.state == HPD__WORKER__STATE__RESERVED)
        slot->peer = from->peer;
    if (*process->cause)
        take_end(from, slot, process->cause);
}

/* What the loss of one worker means depends on what is promised for the others. */
static void take_report(call *from, const Hpd__LauncherReport *launcher_report) {
    for (size_t i = 0; i < launcher_report->n_workers; i++)
        take_promises(from, launcher_report->workers[i]);
    for (size_t i = 0; i < launcher_report->n_workers; i++)
        take_process(from, launcher_report->workers[i]);
    recovery_review(from->core, from->job);
    if (*launcher_report->gives_up)
        recovery_give_up(from->core, from->job, launcher_report->gives_up);
}

static void answer_report(const call *from, const Hpd__LauncherReport *launcher_report) {
    size_t count = from->job ? launcher_report->n_workers : 0;
    Hpd__LauncherReply answer = HPD__LAUNCHER_REPLY__INIT;
    answer.job = from->job ? &from->job->info : NULL;
    answer.n_states = answer.n_is_expendable = answer.n_is_expelled = count;
    answer.states = must_allocate(count, sizeof *answer.states);
    answer.is_expendable = must_allocate(count, sizeof *answer.is_expendable);
    answer.is_expelled = must_allocate(count, sizeof *answer.is_expelled);
    for (size_t i = 0; i < count; i++) {
        const worker *slot = &from->job->workers[launcher_report->workers[i]->rank];
        bool is_own = is_launchers(slot, launcher_report->workers[i]);
        answer.states[i] = is_own ? slot->info.state : HPD__WORKER__STATE__VACANT;
        answer.is_expendable[i] = !is_own || recovery_can_spare(from->core, from->job, slot);
        answer.is_expelled[i] = is_own && slot->info.is_expelled;
    }
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(LAUNCHER_REPLY, launcher_reply, &answer));
    free(answer.states);
    free(answer.is_expendable);
    free(answer.is_expelled);
}

/* An hpd without its state may have given the job another id. */
static job *find_job(const call *from, const Hpd__LauncherReport *launcher_report) {
    job *found = job_by_id(from->core, launcher_report->job_id);
    job *named = job_by_name(from->core, launcher_report->job);
    bool is_same = named && named->info.is_rebuilt && access_owns(from->caller, named);
    return !found && is_same ? named : found;
}

bool launch_attend(call *from) {
    const Hpd__LauncherReport *launcher_report = from->request->launcher_report;
    job *owner = find_job(from, launcher_report);
    for (size_t i = 0; owner && i < launcher_report->n_workers; i++)
        if (launcher_report->workers[i]->rank >= owner->info.world_size)
            return FAIL(&from->why, "hpd knows no such worker");
    from->job = owner;
    if (owner)
        take_report(from, launcher_report);
    answer_report(from, launcher_report);
    return true;
}
