/* What launchers tell hpd: ranks to hold for their workers, and how those workers fare. */
#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static bool is_held_by(const worker *seat, peer_id launcher) {
    return seat->info.state == HPD__WORKER__STATE__RESERVED && seat->peer == launcher;
}

static bool can_be_held(const job *owner, const worker *seat) {
    if (seat->info.state == HPD__WORKER__STATE__VACANT)
        return owner->info.state == HPD__JOB__STATE__FORMING || job_is_protected(owner);
    return job_is_protected(owner) && !worker_is_present(seat) && !seat->may_restart &&
           seat->info.state != HPD__WORKER__STATE__RESERVED;
}

static void hold(call *from, worker *seat, uint64_t ticket) {
    membership_vacate(seat);
    seat->info.state = HPD__WORKER__STATE__RESERVED;
    seat->info.ticket = ticket;
    seat->peer = from->peer;
    seat->launcher = from->peer;
    seat->heard_at = from->core->now;
    if (from->job->info.state == HPD__JOB__STATE__RUNNING)
        records_store_worker(from->core, from->job, seat);
}

/* Holds `more` ranks, and lists all that the launcher holds. */
static void hold_ranks(call *from, uint32_t more, Hpd__Reserved *answer) {
    FOR_EACH_WORKER (each, from->job) {
        if (more > 0 && can_be_held(from->job, each)) {
            hold(from, each, 0);
            more--;
        }
        if (is_held_by(each, from->peer))
            answer->ranks[answer->n_ranks++] = each->info.rank;
    }
}

bool launch_reserve(call *from) {
    const Hpd__Reserve *reserve = from->request->reserve;
    if (reserve->count < 1 || reserve->count > reserve->world_size)
        return FAIL(&from->why, "%u workers do not fit a world of size %u", reserve->count,
                    reserve->world_size);
    job *owner = job_open(from, reserve->job, 0, reserve->world_size);
    from->job = owner;
    if (!owner)
        return false;
    if (owner->roll_call_ends > 0 && owner->info.state == HPD__JOB__STATE__RUNNING)
        return FAIL(&from->why,
                    "hpd has just restarted, and gives the workers of job %s %.0f s more to "
                    "report; try again then",
                    owner->info.name, owner->roll_call_ends - from->core->now + 1);
    uint32_t held = 0; /* not 0 if the request is a repeat */
    uint32_t room = 0;
    FOR_EACH_WORKER (each, owner) {
        held += is_held_by(each, from->peer);
        room += can_be_held(owner, each);
    }
    uint32_t more = reserve->count > held ? reserve->count - held : 0;
    if (more > room)
        return FAIL(&from->why, "job %s exists, with room for %u more workers and not %u",
                    owner->info.name, room, more);

    Hpd__Reserved answer = HPD__RESERVED__INIT;
    answer.job_id = owner->info.id;
    answer.ranks = must_allocate(held + more, sizeof *answer.ranks);
    hold_ranks(from, more, &answer);
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(RESERVED, reserved, &answer));
    free(answer.ranks);
    return true;
}

/* After a restart hpd may know nothing of a seat but that somebody had it. */
static bool is_launchers(const worker *seat, const Hpd__Launched *process) {
    return seat->info.ticket == process->ticket ||
           ticket_succeeds(process->ticket, seat->info.ticket) ||
           (seat->info.ticket == 0 && seat->token == 0);
}

static void take_end(call *from, worker *seat, const char *cause) {
    if (seat->has_exited)
        return;
    seat->has_exited = true;
    seat->may_return = false;
    if (worker_is_present(seat) || seat->info.state == HPD__WORKER__STATE__RESERVED) {
        departure_lose(from->core, from->job, seat, cause);
    } else if (seat->info.state == HPD__WORKER__STATE__LOST) {
        job_set_text(&seat->info.fate, cause); /* a better account */
        records_store_worker(from->core, from->job, seat);
    }
}

/* Gives the state in which that leaves the process. */
static Hpd__Worker__State take_process(call *from, const Hpd__Launched *process) {
    worker *seat = &from->job->workers[process->rank];
    if (!is_launchers(seat, process))
        return HPD__WORKER__STATE__VACANT;
    bool is_successor = ticket_succeeds(process->ticket, seat->info.ticket);
    seat->launcher = from->peer;
    seat->may_restart = process->may_restart || is_successor;
    if (is_successor) {
        take_end(from, seat, "ended, and was started again");
        recovery_review(from->core, from->job);
    }
    if ((is_successor || seat->info.state == HPD__WORKER__STATE__VACANT) && job_is_live(from->job))
        hold(from, seat, process->ticket);
    seat->info.ticket = process->ticket;
    seat->may_restart = process->may_restart;
    if (seat->info.state == HPD__WORKER__STATE__RESERVED)
        seat->peer = from->peer;
    if (*process->cause)
        take_end(from, seat, process->cause);
    return seat->info.state;
}

/* An hpd without its state may have given the job another id. */
static job *find_job(const call *from, const Hpd__Attend *attend) {
    job *found = job_by_id(from->core, attend->job_id);
    job *named = job_by_name(from->core, attend->job);
    bool is_same = named && named->info.is_rebuilt && access_owns(from->caller, named);
    return !found && is_same ? named : found;
}

bool launch_attend(call *from) {
    const Hpd__Attend *attend = from->request->attend;
    job *owner = find_job(from, attend);
    for (size_t i = 0; owner && i < attend->n_workers; i++)
        if (attend->workers[i]->rank >= owner->info.world_size)
            return FAIL(&from->why, "hpd knows no such worker");

    Hpd__Attended answer = HPD__ATTENDED__INIT;
    answer.states = must_allocate(attend->n_workers, sizeof *answer.states);
    from->job = owner;
    for (; owner && answer.n_states < attend->n_workers; answer.n_states++)
        answer.states[answer.n_states] = take_process(from, attend->workers[answer.n_states]);
    if (owner) {
        recovery_review(from->core, owner);
        if (*attend->gives_up && *owner->info.shortage && owner->roll_call_ends == 0)
            job_fail(from->core, owner, "%s; %s", owner->cause.text, attend->gives_up);
        answer.job = &owner->info;
    }
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(ATTENDED, attended, &answer));
    free(answer.states);
    return true;
}
